# Trains on a cluster that KubeRay (1.6 or later) creates for the job and then deletes.
# Set the image and the volume claim, then: kubectl apply -f deploy/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ray-micro-train
spec:
  entrypoint: >-
    python -m ray_micro train /data/study.parquet --samples /data/samples.tsv
    --engine ray --out /data/runs/1
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    autoscalerOptions:
      idleTimeoutSeconds: 60
      # Accepts the certificates of older EKS and GKE clusters: see docs/clusters.md.
      env: [{ name: PYTHONPATH, value: /opt/autoscaler }]
    headGroupSpec:
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          securityContext: &user { runAsNonRoot: true, fsGroup: 1000 }
          containers:
            - name: ray-head
              image: &image ray-micro:0.1.0
              resources:
                limits: { cpu: "2", memory: 8Gi }
              volumeMounts: &mounts
                - { name: data, mountPath: /data }
          volumes: &volumes
            - name: data
              persistentVolumeClaim: { claimName: ray-micro-data } # ReadWriteMany
    workerGroupSpecs:
      - groupName: workers
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: ray-worker
                image: *image
                resources:
                  limits: { cpu: "4", memory: 16Gi }
                volumeMounts: *mounts
            volumes: *volumes
