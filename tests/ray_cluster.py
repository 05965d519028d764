"""A local Ray cluster with two one-core workers: prints its addresses, kills a node on request."""

import socket
import sys

from ray._private.node import Node
from ray.cluster_utils import Cluster

# The dashboard's process asks cloud metadata services where it is, even with usage statistics off.
Node.start_api_server = lambda *_, **__: None

small = {"object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
with socket.create_server(("127.0.0.1", 0)) as free:
    port = free.getsockname()[1]
head = {"num_cpus": 0, "include_dashboard": False, "ray_client_server_port": port}
cluster = Cluster(initialize_head=True, head_node_args=head | small)
try:
    workers = [cluster.add_node(num_cpus=1, **small) for _ in range(2)]
    print("address", cluster.address, f"ray://127.0.0.1:{port}", flush=True)
    for _ in sys.stdin:
        cluster.remove_node(workers.pop(), allow_graceful=False)
        print("killed", flush=True)
finally:
    cluster.shutdown()
