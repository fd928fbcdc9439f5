apiVersion: v1
kind: Service
metadata:
  name: heaplens
  labels:
    app.kubernetes.io/name: heaplens
spec:
  type: ClusterIP
  selector:
    app.kubernetes.io/name: heaplens
  ports:
    - name: heaplens
      port: 9334
      targetPort: heaplens
      appProtocol: http
