# Has the Prometheus Operator scrape heaplens in the including kustomization's namespace, and alert on it.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - podmonitor.yaml
  - prometheusrule.yaml
