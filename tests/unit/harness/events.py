"""The Events that the controller has written."""


def all_events(harness):
    return [event for path, event in harness.kube.objects.items() if "/events/" in path]


def event_reasons(harness):
    return [event["reason"] for event in all_events(harness)]


def event_message(harness, kind, name, reason):
    """Return the message of the object's first Event with this reason, or None."""
    for event in all_events(harness):
        about = event["involvedObject"]
        if (about["name"], about["kind"], event["reason"]) == (name, kind, reason):
            return event["message"]
    return None


def pod_event(harness, name, reason):
    return event_message(harness, "Pod", name, reason) or ""


def policy_event(harness, name, reason):
    return event_message(harness, "NetworkPolicy", name, reason) or ""


def service_event(harness, reason, name="web"):
    return event_message(harness, "Service", name, reason) or ""


def ingress_event(harness, reason, name="web"):
    return event_message(harness, "Ingress", name, reason) or ""
