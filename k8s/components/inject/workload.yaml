# What ../profiling adds, and the program itself. kustomize puts each target's own kind in place of this one.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    metadata:
      annotations:
        profiles.grafana.com/memory.scrape: "true"
        profiles.grafana.com/memory.port_name: heaplens
    spec:
      initContainers:
        - name: heaplens-inject
          image: heaplens-inject:latest
          imagePullPolicy: IfNotPresent
          # A quota refuses a container without these, and unequal ones would cost a pod its Guaranteed class.
          resources:
            requests: {cpu: 100m, memory: 64Mi}
            limits: {cpu: 100m, memory: 64Mi}
          # All that the restricted standard asks for, since the pod may set it for each container.
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            - {name: heaplens-program, mountPath: /heaplens}
      containers:
        - name: profiled-by-heaplens
          ports:
            - name: heaplens
              containerPort: 9334
          env:
            - {name: HEAPLENS_LISTEN, value: ":9334"}
            - {name: HEAPLENS_DUMP_DIR, value: /var/lib/heaplens}
          volumeMounts:
            - {name: heaplens-program, mountPath: /heaplens, readOnly: true}
            - {name: heaplens-dumps, mountPath: /var/lib/heaplens}
      volumes:
        - name: heaplens-program
          emptyDir: {}
        - name: heaplens-dumps
          emptyDir:
            sizeLimit: 128Mi
