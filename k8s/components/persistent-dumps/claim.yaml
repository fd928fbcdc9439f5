apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: heaplens-dumps
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      # The smallest size that most storage classes provision.
      storage: 1Gi
