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
      containers:
        - name: profiled-by-heaplens
          ports:
            - name: heaplens
              containerPort: 9334
          env:
            - {name: HEAPLENS_LISTEN, value: ":9334"}
            - {name: HEAPLENS_DUMP_DIR, value: /var/lib/heaplens}
          volumeMounts:
            - {name: heaplens-dumps, mountPath: /var/lib/heaplens}
      volumes:
        - name: heaplens-dumps
          emptyDir:
            sizeLimit: 128Mi
