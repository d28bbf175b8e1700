"""Puts questions to Nova's own code. It runs in Nova's environment, with JSON on stdin and stdout.

Each answer says whether Nova would make the move, and has the XML that Nova writes for the guest.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from typing import Any
from unittest import mock
from xml.etree import ElementTree

Json = Any
UUID = "00000000-0000-4000-8000-000000000001"
PCI_ADDRESS = "0000:3b:00.1"

# By name, since the linters' environment has no Nova. Its objects must be registered first.
objects: Any = import_module("nova.objects")
objects.register_all()
CONF: Any = import_module("nova.conf").CONF
api: Any = import_module("nova.compute.api")
conductor: Any = import_module("nova.conductor.tasks.live_migrate")
config: Any = import_module("nova.virt.libvirt.config")
driver: Any = import_module("nova.virt.libvirt.driver")
exception: Any = import_module("nova.exception")
migration: Any = import_module("nova.virt.libvirt.migration")
network: Any = import_module("nova.network.model")
vif: Any = import_module("nova.virt.libvirt.vif")


def accepts(check: Callable[[], object], refusal: type[Exception]) -> bool:
    try:
        check()
    except refusal:
        return False
    return True


def version(question: Json) -> Json:
    CONF.set_override("skip_hypervisor_version_check_on_lm", question["skip"], "workarounds")
    as_number = import_module("oslo_utils.versionutils").convert_version_to_int
    task = mock.Mock(source="source")
    task._get_compute_info = lambda host: objects.ComputeNode(
        hypervisor_type="QEMU", hypervisor_version=as_number(question[host])
    )
    check = conductor.LiveMigrationTask._check_compatible_with_source_hypervisor
    return {"accepts": accepts(lambda: check(task, "target"), exception.DestinationHypervisorTooOld)}


def compare_by_libvirt(uri: str, cpu: str) -> int:
    """What libvirt's binding would return, with QEMU's emulator as the hypervisor."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(cpu)
        file.flush()
        command = ["virsh", "-c", uri, "hypervisor-cpu-compare", file.name, "--virttype", "qemu", "--arch", "x86_64"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0 and "incompatible" not in done.stdout:
        raise RuntimeError(f"libvirt did not compare {cpu}: {done.stderr}")
    return int(done.returncode == 0)


def cpu(question: Json) -> Json:
    CONF.set_override("skip_cpu_compare_on_dest", question["skip"], "workarounds")
    for name in ("cpu_mode", "cpu_models", "cpu_model_extra_flags"):
        CONF.set_override(name, question[name], "libvirt")
    target = object.__new__(driver.LibvirtDriver)
    target._host, target._network_api = mock.Mock(), mock.Mock()
    target._host.get_capabilities().host.cpu.arch = "x86_64"
    target._host.compare_hypervisor_cpu = lambda xml: compare_by_libvirt(question["uri"], xml)
    target._network_api.has_port_binding_extension.return_value = False
    target._create_shared_storage_test_file = lambda _: "file"
    target._get_cpu_model_mapping = lambda name: name
    guest = target._get_guest_cpu_model_config()
    instance = objects.Instance(uuid=UUID, numa_topology=None, vcpu_model=target._cpu_config_to_vcpu_model(guest, None))
    hosts = {"cpu_info": json.dumps(question["silicon"])}, {"disk_available_least": 100}
    is_accepted = accepts(
        lambda: target.check_can_live_migrate_destination(None, instance, *hosts), exception.MigrationPreCheckError
    )
    return {"accepts": is_accepted, "cpu": guest.to_xml()}


def pins(question: Json) -> Json:
    """The move can succeed if the XML that Nova sends names only what the target has."""
    cpus, nodes = set(range(question["cpus"])), set(range(question["nodes"]))
    data = objects.LibvirtLiveMigrateData(dst_cpu_shared_set_info=set(question["shared"]))
    if question["claim"]:
        data.dst_numa_info = objects.LibvirtLiveMigrateNUMAInfo(
            cpu_pins={str(vcpu): {pin} for vcpu, pin in enumerate(question["claim"])},
            cell_pins={"0": {max(nodes)}},
            emulator_pins=set(question["claim"]),
        )
    guest = mock.Mock()
    guest.get_xml_desc.return_value = f"<domain>{question['body']}</domain>"
    data.bdms, data.serial_listen_addr, data.serial_listen_ports = [], None, []
    instance = objects.Instance(uuid=UUID, flavor=objects.Flavor(vcpus=2, extra_specs={}))
    sent = ElementTree.fromstring(migration.get_updated_guest_xml(instance, guest, data, None))
    parse = import_module("nova.virt.hardware").parse_cpu_spec
    limits = {"cpuset": cpus, "nodeset": nodes}
    return {"accepts": all(parse(it.get(name, "")) <= has for it in sent.iter() for name, has in limits.items())}


def passes_conductor(request: Any) -> bool:
    task = mock.Mock()
    task.instance.pci_requests = objects.InstancePCIRequests(requests=[request])
    check = conductor.LiveMigrationTask._check_can_migrate_pci
    with mock.patch.object(conductor, "supports_vif_related_pci_allocations", return_value=True):
        return accepts(lambda: check(task, "source", "target"), exception.MigrationPreCheckError)


def port(question: Json) -> Json:
    details, profile = {"vlan": "7"}, {"pci_slot": PCI_ADDRESS}
    own = network.VIF(UUID, "fa:16:3e:00:00:01", vnic_type=question["vnic_type"], details=details, profile=profile)
    ports = vif.LibvirtGenericVIFDriver()
    write = getattr(ports, f"get_config_{question['vif_type']}")
    with mock.patch("nova.pci.utils.get_ifname_by_pci_address", return_value="eth7"):
        xml = write(None, own, None, objects.Flavor(vcpus=1, extra_specs={}), "kvm").to_xml()
    source = mock.Mock()
    data = objects.LibvirtLiveMigrateData(vifs=[objects.VIFMigrateData(source_vif=own)])
    driver.LibvirtDriver._detach_direct_passthrough_vifs(source, None, data, mock.Mock())
    request = objects.InstancePCIRequest(alias_name=None, spec=[{}])
    return {"accepts": passes_conductor(request), "device": xml, "unplugs": source.detach_interface.called}


def alias(question: Json) -> Json:
    device = objects.PciDevice(address=PCI_ADDRESS, extra_info={})
    xml = object.__new__(driver.LibvirtDriver)._get_guest_pci_device(device).to_xml()
    request = objects.InstancePCIRequest(alias_name="gpu", spec=[question["spec"]])
    return {"accepts": passes_conductor(request), "device": xml}


def tpm(question: Json) -> Json:
    flavor = objects.Flavor(extra_specs={"hw:tpm_version": "2.0", **question["spec"]})
    image = objects.ImageMeta.from_dict({})
    instance = mock.Mock(uuid=UUID, flavor=flavor, image_meta=image, system_metadata={"vtpm_secret_uuid": UUID})
    guest = config.LibvirtConfigGuest()
    driver.LibvirtDriver._add_vtpm_device(None, guest, flavor, instance, image)
    check = api.reject_legacy_vtpm_live_migration(lambda *_: None)
    with (
        mock.patch.object(objects.InstanceMapping, "get_by_instance_uuid"),
        mock.patch.object(api.nova_context, "target_cell"),
        mock.patch.object(objects.Service, "get_minimum_version", return_value=objects.service.SERVICE_VERSION),
    ):
        is_accepted = accepts(lambda: check(None, None, instance), exception.OperationNotSupportedForVTPM)
    return {"accepts": is_accepted, "device": guest.devices[0].to_xml()}


if __name__ == "__main__":
    CONF([], default_config_files=[], default_config_dirs=[])
    topics = {topic.__name__: topic for topic in (version, cpu, pins, port, alias, tpm)}
    json.dump([topics[topic](question) for topic, question in json.load(sys.stdin)], sys.stdout)
