# Somebody else's Deployment, for the kustomize components to patch.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
spec:
  selector:
    matchLabels: {app: shop}
  template:
    metadata:
      labels: {app: shop}
    spec:
      securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: shop
          image: shop:1
          ports: [{containerPort: 8080}]
          env: [{name: CURRENCY, value: EUR}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
        - name: proxy
          image: proxy:1
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
