# Somebody else's workloads, for the component `inject` to patch. Each meets the restricted standard in its own way.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
spec:
  selector:
    matchLabels: {app: cache}
  template:
    metadata:
      labels: {app: cache}
    spec:
      securityContext: {runAsNonRoot: true, runAsUser: 999, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: debian:12
          command: [redis-server]
          args: [--save, "", --bind, 127.0.0.1, --enable-debug-command, local]
          resources: {limits: {cpu: "1", memory: 256Mi}}
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: worker
spec:
  selector:
    matchLabels: {app: worker}
  template:
    metadata:
      labels: {app: worker}
    spec:
      initContainers:
        - name: prepare
          image: debian:12
          command: [sh, -c, exit]
          securityContext: &restricted
            runAsNonRoot: true
            runAsUser: 1000
            seccompProfile: {type: RuntimeDefault}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
      containers:
        - name: worker
          image: debian:12
          command: [sh, -c]
          args: ['exec perl -e "$SCRIPT"']
          env:
            - {name: SCRIPT, value: '$SIG{TERM} = sub { exit 7 }; push @kept, "x" x 1e6 for 1 .. 32; sleep 600'}
          securityContext: *restricted
        - name: proxy
          image: proxy:1
          securityContext: *restricted
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: collector
spec:
  selector:
    matchLabels: {app: collector}
  template:
    metadata:
      labels: {app: collector}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: collector
          image: collector:1
          command: [collect, --all]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
