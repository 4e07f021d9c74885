from k8s_neutron.cni import results
from k8s_neutron.cni.ovs import definition
from k8s_neutron.cni.ovs.switch import no_bridge
from k8s_neutron.config.extra_interfaces import OvsOffer


class FakeOvsPlugin:
    """It checks definitions as the real one does. br2 is on offer, and missing."""

    def __init__(self, drivers):
        self._drivers = drivers
        self.attached = {}

    def validate(self, request, granted_vlans=()):
        offer = OvsOffer(["br1", "br2"], [(None, range(100, 200))])
        return definition.parse(request, offer.with_granted(granted_vlans))

    def add(self, request, granted_vlans=()):
        wanted = self.validate(request, granted_vlans)
        if wanted.port_spec.bridge != "br1":
            raise no_bridge(wanted.port_spec.bridge)
        self._drivers.step()
        self.attached[request.attachment] = wanted
        end = results.PodEnd(wanted.mac or "02:00:00:00:00:02", 1500, {}, ())
        return results.add_result(request, end, None)

    def delete(self, attachment):
        self._drivers.step()
        self.attached.pop(attachment, None)

    def delete_as_asked(self, request):
        self.delete(request.attachment)

    def is_unreadable(self, attachment):
        return False

    def resync(self):
        pass
