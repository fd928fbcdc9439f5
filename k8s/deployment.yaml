apiVersion: apps/v1
kind: Deployment
metadata:
  name: heaplens
  labels:
    app.kubernetes.io/name: heaplens
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: heaplens
  template:
    metadata:
      labels:
        app.kubernetes.io/name: heaplens
      annotations:
        profiles.grafana.com/memory.scrape: "true"
        profiles.grafana.com/memory.port_name: heaplens
    spec:
      automountServiceAccountToken: false
      # Service links would add HEAPLENS_PORT and others among heaplens' own variables.
      enableServiceLinks: false
      # The demo has nothing to save when it stops.
      terminationGracePeriodSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        runAsGroup: 65534
        fsGroup: 65534
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: heaplens
          image: heaplens:latest
          imagePullPolicy: IfNotPresent
          args: [serve, --demo]
          ports:
            - name: heaplens
              containerPort: 9334
          env:
            # IPv4 and IPv6: the probes come to the pod's address, of whichever kind it is.
            - name: HEAPLENS_LISTEN
              value: ":9334"
            - name: HEAPLENS_DUMP_DIR
              value: /var/lib/heaplens
          readinessProbe:
            httpGet:
              path: /healthz
              port: heaplens
            periodSeconds: 5
            timeoutSeconds: 3
          # Patient, because a restart throws away the heap under investigation.
          livenessProbe:
            httpGet:
              path: /healthz
              port: heaplens
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests:
              cpu: 100m
              memory: 512Mi
              ephemeral-storage: 128Mi
            limits:
              cpu: "1"
              memory: 512Mi
              ephemeral-storage: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: heaplens-dumps
              mountPath: /var/lib/heaplens
      volumes:
        # On disk, as a Memory medium would count against the limit. Twice heaplens' own cap of
        # 64 MiB, because a pod is evicted for exceeding sizeLimit.
        - name: heaplens-dumps
          emptyDir:
            sizeLimit: 128Mi
