# An autoscaling cluster on AWS. It requires the roles and the security group of deploy/aws.yaml:
# docs/clusters.md has the steps.
cluster_name: ray-micro
auth_mode: token
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false # A stopped node's disk would retain spilled patient data.

auth:
  ssh_user: ubuntu

docker:
  image: rayproject/ray:2.61.0-py314-cpu
  container_name: ray-micro
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
    - --env RAY_SERVE_THROUGHPUT_OPTIMIZED=1
    - --env RAY_SERVE_ENABLE_HA_PROXY=1

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 0 } # The head runs only the driver, so any task scales up workers.
    node_config:
      InstanceType: r6i.large
      # The current Ubuntu 24.04, in any region.
      ImageId: &image resolve:ssm:/aws/service/canonical/ubuntu/server/24.04/stable/current/amd64/hvm/ebs-gp3/ami-id
      SecurityGroupIds: &groups [sg-REPLACE] # The SecurityGroupId output of deploy/aws.yaml.
      IamInstanceProfile: { Name: ray-micro-head }
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: { VolumeSize: 200, VolumeType: gp3, Encrypted: true }
  worker:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      InstanceMarketOptions: { MarketType: spot }
      BlockDeviceMappings: *disk
      ImageId: *image
      SecurityGroupIds: *groups
      IamInstanceProfile: { Name: ray-micro-worker } # Workers read Parquet from S3 themselves.

# Upload only the code, not the working directory, which may contain data.
file_mounts:
  ~/ray-micro/ray_micro: ./ray_micro
  ~/ray-micro/pyproject.toml: ./pyproject.toml
  ~/ray-micro/README.md: ./README.md
  ~/ray-micro/constraints.txt: ./deploy/constraints.txt
rsync_exclude: ["**/__pycache__"]

initialization_commands:
  - cloud-init status --wait || true
  - sudo apt-get update && sudo apt-get install --yes docker.io && sudo usermod -aG docker $USER

# The image's pyOpenSSL is incompatible with our cryptography version, which breaks the autoscaler.
setup_commands:
  - cd ~/ray-micro && pip install --upgrade --constraint constraints.txt pyopenssl cryptography '.[h5ad,r]'
head_setup_commands: []
worker_setup_commands: []

# The dashboard binds to loopback; `ray dashboard cluster.yaml` tunnels to it.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --object-manager-port=8076 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076
