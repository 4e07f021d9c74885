"""The names of the queues that handlers of other kinds put keys on."""

POD, NAMESPACE, NODE, SERVICE, POLICY = "pod", "namespace", "node", "service", "policy"
NEW_PODS, SHARE = "arrival", "share"
