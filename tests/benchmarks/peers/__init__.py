"""The contests between Shardbag and its peers on the CPU. `beside_peers.py` runs them."""
