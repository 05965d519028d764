"""A local Ray cluster with two one-core workers: prints its address, kills a node on request."""

import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# The dashboard's process asks cloud metadata services where it is, even with usage statistics off.
Node.start_api_server = lambda *_, **__: None

small = {"object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(
    initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False} | small
)
try:
    workers = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    print("address", cluster.address, flush=True)
    for _ in sys.stdin:
        cluster.remove_node(workers.pop(), allow_graceful=False)
        print("killed", flush=True)
finally:
    cluster.shutdown()
