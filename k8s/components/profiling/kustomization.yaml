# Sets up the first container of every Deployment in the including kustomization for heaplens.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
# Only a strategic merge keeps the container's own ports, variables and mounts, and it selects the
# container by name. So the container takes a known name for that one patch, then gets its own back.
patches:
  - target:
      kind: Deployment
    patch: |
      - op: copy
        from: /spec/template/spec/containers/0/name
        path: /spec/template/spec/containers/0/originalName
      - op: replace
        path: /spec/template/spec/containers/0/name
        value: profiled-by-heaplens
  - target:
      kind: Deployment
    path: deployment.yaml
  - target:
      kind: Deployment
    patch: |
      - op: move
        from: /spec/template/spec/containers/0/originalName
        path: /spec/template/spec/containers/0/name
