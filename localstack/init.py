"""Makes the bucket `s3store`. LocalStack runs this once it is ready."""

import boto3

from localstack import config

boto3.client(
    "s3",
    endpoint_url=f"http://127.0.0.1:{config.GATEWAY_LISTEN[0].port}",
    region_name="us-east-1",
    aws_access_key_id="test",
    aws_secret_access_key="test",
).create_bucket(Bucket="s3store")
