# Serves a model with KubeRay (1.6 or later). Set the image and the volume claim, then:
#   kubectl create secret generic ray-micro --from-literal=token="$(openssl rand -hex 32)"
#   kubectl apply -f deploy/rayservice.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: ray-micro
spec:
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: { host: 0.0.0.0, port: 8000, request_timeout_s: 130 }
    applications:
      - name: ray-micro
        route_prefix: /
        import_path: ray_micro.serve.deployment:build
        args: { model: /data/runs/1, revision: "1", min_replicas: 2, max_replicas: 8 }
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: { mode: token }
    enableInTreeAutoscaling: true
    autoscalerOptions:
      # Accepts the certificates of older EKS and GKE clusters: see docs/clusters.md.
      env: [{ name: PYTHONPATH, value: /opt/autoscaler }]
    headGroupSpec:
      rayStartParams: { num-cpus: "0" }
      template:
        spec:
          securityContext: &user { runAsNonRoot: true }
          containers:
            - name: ray-head
              image: &image ray-micro:0.1.0
              env: &token
                - name: RAY_MICRO_TOKEN
                  valueFrom:
                    secretKeyRef: { name: ray-micro, key: token }
              ports:
                - { name: gcs-server, containerPort: 6379 }
                - { name: dashboard, containerPort: 8265 }
                - { name: serve, containerPort: 8000 }
              resources:
                limits: { cpu: "2", memory: 4Gi }
              volumeMounts: &mounts
                - { name: data, mountPath: /data, readOnly: true }
          volumes: &volumes
            - name: data
              persistentVolumeClaim: { claimName: ray-micro-data }
    workerGroupSpecs:
      - groupName: workers
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            securityContext: *user
            containers:
              - name: ray-worker
                image: *image
                env: *token
                resources:
                  limits: { cpu: "2", memory: 8Gi }
                volumeMounts: *mounts
            volumes: *volumes
