"""Let KubeRay's autoscaler accept the certificates of older EKS and GKE clusters.

They lack the key identifiers that ``VERIFY_X509_STRICT`` requires, and Ray has no setting for that
flag. The certificate chain, expiry and host name are still verified, as on Python 3.12.
"""

from urllib3.util import ssl_

ssl_.VERIFY_X509_STRICT = 0
