# serve deploy deploy/serve.yaml, and then serve status. See docs/serving.md.
# It is fastest when Ray was started with the RAY_SERVE_ settings in the Dockerfile.
proxy_location: EveryNode

http_options:
  # Replicas on several nodes require 0.0.0.0, which requires RAY_MICRO_TOKEN where Ray is started.
  host: 127.0.0.1
  port: 8000
  request_timeout_s: 130

applications:
  - name: ray-micro
    route_prefix: /
    import_path: ray_micro.serve.deployment:build
    args:
      model: /models/current # A run directory or model file that every node can read, or a URI.
      revision: "1" # Change it to load a new model from the same path.
      min_replicas: 2
      max_replicas: 8
