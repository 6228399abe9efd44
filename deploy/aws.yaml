# The AWS resources for cluster.yaml: two IAM roles, and a security group that allows only SshFrom.
# docs/clusters.md has the command that creates them.
AWSTemplateFormatVersion: "2010-09-09"
Description: Roles and a security group for a ray-micro cluster

Parameters:
  Bucket:
    Type: String
    Description: The one bucket that the cluster may read and write
  SshFrom:
    Type: String
    Description: The addresses that may log in, such as 203.0.113.7/32
    AllowedPattern: '\d+\.\d+\.\d+\.\d+/(1[6-9]|2\d|3[0-2])'

Resources:
  Data:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - s3:AbortMultipartUpload
              - s3:DeleteObject
              - s3:GetBucketLocation
              - s3:GetObject
              - s3:ListBucket
              - s3:PutObject
            Resource:
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}
              - Fn::Sub: arn:${AWS::Partition}:s3:::${Bucket}/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ec2.amazonaws.com } }
      ManagedPolicyArns: [{ Ref: Data }]
  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: ray-micro-worker, Roles: [{ Ref: WorkerRole }] }

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ec2.amazonaws.com } }
      ManagedPolicyArns:
        - Ref: Data
        - Fn::Sub: arn:${AWS::Partition}:iam::aws:policy/AmazonEC2FullAccess
      Policies:
        - PolicyName: start-workers
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # Ray's default head role lacks iam:PassRole, so it cannot launch a worker with a role.
              - Effect: Allow
                Action: iam:PassRole
                Resource: { "Fn::GetAtt": [WorkerRole, Arn] }
              - Effect: Allow
                Action: ssm:GetParameters
                Resource: { "Fn::Sub": "arn:${AWS::Partition}:ssm:*::parameter/aws/service/*" }
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: "*"
                Condition: { StringEquals: { "iam:AWSServiceName": spot.amazonaws.com } }
  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties: { InstanceProfileName: ray-micro-head, Roles: [{ Ref: HeadRole }] }

  # Ray's default security group allows SSH from any address.
  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: SSH from one range of addresses, and all traffic between the nodes
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: { Ref: SshFrom } }
  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: { "Fn::GetAtt": [Nodes, GroupId] }
      SourceSecurityGroupId: { "Fn::GetAtt": [Nodes, GroupId] }
      IpProtocol: "-1"

Outputs:
  SecurityGroupId:
    Value: { "Fn::GetAtt": [Nodes, GroupId] }
