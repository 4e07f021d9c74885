"""Whether a connection passes, by what the cloud has, beside what the cluster intends."""
