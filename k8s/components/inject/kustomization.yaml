# Starts the first container of every Deployment, StatefulSet and DaemonSet in the including kustomization
# under `heaplens run`, unless the workload has the label `heaplens: skip`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  # An image's entry point is not known here, so a container without `command` has to be refused. A patch has no
  # message of its own, but its error quotes the path.
  - target: &workloads
      group: apps
      kind: Deployment|StatefulSet|DaemonSet
      labelSelector: heaplens!=skip
    patch: |
      - op: copy
        from: /spec/template/spec/containers/0
        path: &copy /heaplens needs `command` in each first container. Copy the image's ENTRYPOINT there, or label the workload heaplens=skip
      - op: remove
        path: /heaplens needs `command` in each first container. Copy the image's ENTRYPOINT there, or label the workload heaplens=skip/command/0
      - op: remove
        path: *copy
  # As in ../profiling, the container takes a known name for the strategic merge.
  - target: *workloads
    patch: |
      - op: copy
        from: /spec/template/spec/containers/0/name
        path: /spec/template/spec/containers/0/originalName
      - op: replace
        path: /spec/template/spec/containers/0/name
        value: profiled-by-heaplens
  - target: *workloads
    path: workload.yaml
  - target: *workloads
    patch: |
      - op: move
        from: /spec/template/spec/containers/0/originalName
        path: /spec/template/spec/containers/0/name
      - {op: add, path: /spec/template/spec/containers/0/command/0, value: /heaplens/heaplens}
      - {op: add, path: /spec/template/spec/containers/0/command/1, value: run}
      - {op: add, path: /spec/template/spec/containers/0/command/2, value: "--"}
