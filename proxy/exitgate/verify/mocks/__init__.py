"""Origins, a DNS server and a certificate authority on loopback, which record what they see."""
