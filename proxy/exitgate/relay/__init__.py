"""Takes the connections of clients that know nothing of a proxy to the gate, by name.

The name server gives each name a stand-in address, and asks nobody. A connection to such an address becomes
a CONNECT for the name. Nothing here judges a request: the gate does, as for any other client.
"""
