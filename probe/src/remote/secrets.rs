//! Takes passwords, keys and free text out of VM definitions before they are stored.

use std::collections::BTreeMap;

use quick_xml::escape::unescape;
use quick_xml::events::{BytesStart, BytesText, Event};
use quick_xml::{Reader, Writer, XmlVersion};
use serde_json::Value;

use super::address::{REMOVED, names_a_secret, without_credentials, without_query};

/// Proxmox settings that hold credentials or free text. Cloud-init reads `smbios1` too.
const SECRET_SETTINGS: [&str; 5] = ["cipassword", "ciuser", "description", "smbios1", "sshkeys"];

/// The settings of a container that are stored, less their numbers.
const CONTAINER_SETTINGS: &str = "arch cores delete dev hookscript hostname lock memory mp net onboot ostype parent \
    rootfs snaptime swap template unprivileged unused";

/// Elements of a domain that hold free text, or data that is handed to the guest or to a server.
const SECRET_ELEMENTS: [&str; 12] = [
    "bootloader_args",
    "cmdline",
    "cookies",
    "description",
    "dhCert",
    "env",
    "hostData",
    "initarg",
    "initenv",
    "session",
    "sysinfo",
    "title",
];

/// The settings that may follow a disk's address in a Proxmox file. `*` ends a family of them.
const DRIVE_SETTINGS: &str = "aio backup bps* cache detect_zeroes discard format iops* iothread mbps* \
    media queues replicate rerror ro scsiblock serial shared size snapshot ssd werror wwn";

/// The namespace under which CloudStack marks its domains. Its older releases leave only the name of
/// their product in `<sysinfo>`.
const CLOUDSTACK: &str = "http://cloudstack.apache.org/instance";

/// QEMU options that describe the CPU or memory, and whose values stay whole.
const HARDWARE_OPTIONS: [&str; 7] = ["accel", "cpu", "m", "numa", "overcommit", "rtc", "smp"];
/// QEMU options whose first word names a kind of device or backend.
const KIND_OPTIONS: [&str; 9] = [
    "audiodev", "chardev", "device", "display", "fsdev", "netdev", "nic", "object", "vga",
];
/// The properties of any other option whose values stay: they say which device is meant.
const DEVICE_PROPERTIES: [&str; 15] = [
    "addr",
    "bus",
    "driver",
    "host",
    "hostaddr",
    "hostbus",
    "hostfwd",
    "hostport",
    "id",
    "productid",
    "property",
    "qom-type",
    "sysfsdev",
    "type",
    "vendorid",
];

/// A text without its comment lines, in which Proxmox keeps a VM's notes.
pub(super) fn without_comments(text: &str) -> String {
    let lines = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    lines.flat_map(|line| [line, "\n"]).collect()
}

/// A Proxmox VM's configuration, with its snapshots and pending changes, less its secrets.
pub(super) fn proxmox_config(text: &str) -> String {
    let mut kept = String::new();
    for line in without_comments(text).lines() {
        let (key, value) = line.split_once(':').unwrap_or((line, ""));
        let key = key.trim();
        if key == "args" {
            kept += &format!("args: {}\n", proxmox_args(value.trim()));
        } else if key.starts_with('[') || !(SECRET_SETTINGS.contains(&key) || names_a_secret(key)) {
            kept += &proxmox_setting(line);
            kept.push('\n');
        }
    }
    kept
}

/// A container's configuration. Its environment and its raw LXC lines can hold anything, so only
/// known settings stay.
pub(super) fn container_config(text: &str) -> String {
    let line = |line: &str| {
        let key = line.split([':', '=']).next().unwrap_or_default().trim();
        let stem = key.trim_end_matches(|c: char| c.is_ascii_digit());
        match key {
            _ if key.starts_with("lxc.") && is_word(key) => Some(format!("{key}: {REMOVED}\n")),
            _ if key.starts_with('[') || CONTAINER_SETTINGS.split(' ').any(|it| it == stem) => {
                Some(format!("{line}\n"))
            }
            _ => None,
        }
    };
    text.lines().filter_map(line).collect()
}

/// A password may hold a comma, so all that stands before a disk's known settings is its address.
fn proxmox_setting(line: &str) -> String {
    let is_drive_setting = |property: &str| {
        let key = property.split_once('=').map_or("", |(key, _)| key);
        DRIVE_SETTINGS.split_whitespace().any(|known| {
            let family = known.strip_suffix('*');
            family.map_or(key == known, |family| key.starts_with(family))
        })
    };
    let mut address = line;
    while let Some((before, last)) = address.rsplit_once(',')
        && is_drive_setting(last)
        && !last.contains(['@', '&'])
    {
        address = before;
    }
    without_credentials(address) + &line[address.len()..]
}

fn proxmox_args(text: &str) -> String {
    // An option that no reader knows keeps the verdict unknown, as the original would.
    let unreadable = || format!("-{REMOVED}");
    let Some(words) = shlex::split(text) else {
        return unreadable();
    };
    let mut arguments = QemuArguments::default();
    let kept: Vec<_> = words.iter().map(|word| arguments.keep(word)).collect();
    if kept == words && !text.contains('#') {
        return text.to_owned();
    }
    shlex::try_join(kept.iter().map(String::as_str)).unwrap_or_else(|_| unreadable())
}

/// Extra arguments to QEMU, in order. Any of them may hold a secret, so only what is known to
/// describe hardware stays.
#[derive(Default)]
struct QemuArguments {
    /// The option whose value comes next, without its dashes.
    option: Option<String>,
}

impl QemuArguments {
    /// What may be stored of the next argument.
    fn keep(&mut self, argument: &str) -> String {
        let is_free_text = self.option.as_deref() == Some("append");
        if argument.starts_with('-') && is_word(argument) && !is_free_text {
            self.option = Some(argument.trim_start_matches('-').to_owned());
            return argument.to_owned();
        }
        let option = self.option.take().unwrap_or_default();
        if HARDWARE_OPTIONS.contains(&&*option) {
            return argument.to_owned();
        }
        if let Ok(mut object) = serde_json::from_str::<BTreeMap<String, Value>>(argument) {
            for (key, value) in &mut object {
                if !value.is_boolean() && !value.as_str().is_some_and(|text| stays(key, text)) {
                    *value = REMOVED.into();
                }
            }
            return Value::from_iter(object).to_string();
        }
        // Two commas are one comma within a value.
        let argument = argument.replace(",,", "\0");
        let is_machine = matches!(&*option, "M" | "machine");
        let properties =
            argument
                .split(',')
                .enumerate()
                .map(|(at, property)| match property.split_once('=') {
                    _ if is_machine && describes_machine(property) => property.to_owned(),
                    Some((key, value)) if is_word(key) && stays(key, value) => property.to_owned(),
                    Some((key, _)) if is_word(key) => format!("{key}={REMOVED}"),
                    None if at == 0 && KIND_OPTIONS.contains(&&*option) && is_word(property) => {
                        property.to_owned()
                    }
                    // The display's address says whether other hosts can listen there.
                    None if at == 0 && option == "vnc" => property.to_owned(),
                    _ => REMOVED.to_owned(),
                });
        Vec::from_iter(properties).join(",")
    }
}

/// Whether a property of `-machine` is a plain setting. `append` is the kernel's command line.
fn describes_machine(property: &str) -> bool {
    let (key, value) = property.split_once('=').unwrap_or(("type", property));
    key != "append" && !names_a_secret(key) && is_word(key) && value.split(['+', ':']).all(is_word)
}

fn stays(key: &str, value: &str) -> bool {
    matches!(value, "on" | "off" | "true" | "false")
        || (DEVICE_PROPERTIES.contains(&key) && !value.contains(['@', '\0']))
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

fn is_word(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// A libvirt domain less its secrets.
pub(super) struct Domain {
    pub(super) name: String,
    pub(super) xml: String,
}

/// Copies a domain's XML without its secrets; `None` unless it is one whole `<domain>`. Each program
/// that attached metadata keeps one empty element, whose namespace shows who manages the domain.
pub(super) fn domain(xml: &str) -> Option<Domain> {
    #[derive(serde::Deserialize)]
    struct Named {
        name: String,
    }

    let (mut reader, mut writer) = (Reader::from_str(xml.trim()), Writer::new(Vec::new()));
    let (mut arguments, mut open) = (QemuArguments::default(), Vec::new());
    // An entity splits a text into several events.
    let (mut text, mut is_of_cloudstack) = (String::new(), false);
    loop {
        let is_in_metadata = open.last().is_some_and(|parent| parent == "metadata");
        // libosinfo's name of the guest's OS stays whole.
        let is_mark = |tag: &BytesStart| is_in_metadata && tag.local_name().as_ref() != "libosinfo";
        let event = match reader.read_event().ok()? {
            Event::Start(tag) if is_mark(&tag) => {
                reader.read_to_end(tag.name()).ok()?;
                Event::Empty(mark(&tag)?)
            }
            Event::Empty(tag) if is_mark(&tag) => Event::Empty(mark(&tag)?),
            Event::Start(tag) if is_secret_element(&tag) => {
                let span = reader.read_to_end(tag.name()).ok()?;
                let [start, end] = [span.start, span.end].map(usize::try_from);
                is_of_cloudstack |= tag.name().as_ref() == "sysinfo"
                    && names_cloudstack(xml.trim().get(start.ok()?..end.ok()?)?);
                continue;
            }
            Event::Empty(tag) if is_secret_element(&tag) => continue,
            Event::Start(tag) => {
                open.push(tag.name().as_ref().to_owned());
                Event::Start(without_secret_attributes(&tag, &mut arguments)?)
            }
            Event::Empty(tag) => Event::Empty(without_secret_attributes(&tag, &mut arguments)?),
            Event::End(tag) => {
                open.pop();
                Event::End(tag)
            }
            Event::Eof => return None,
            _ if open.is_empty() => return None,
            Event::Text(part) if !is_in_metadata => {
                text += &part;
                continue;
            }
            Event::CData(part) if !is_in_metadata => {
                text += &part;
                continue;
            }
            Event::GeneralRef(name) if !is_in_metadata => {
                text += &unescape(&format!("&{};", &*name)).ok()?;
                continue;
            }
            _ => continue,
        };
        let kept = without_credentials(&std::mem::take(&mut text));
        writer
            .write_event(Event::Text(BytesText::new(&kept)))
            .ok()?;
        writer.write_event(event).ok()?;
        if open.is_empty() {
            break;
        }
    }
    let mut xml = String::from_utf8(writer.into_inner()).ok()? + "\n";
    if is_of_cloudstack && !xml.contains(CLOUDSTACK) {
        let mark = format!(r#"<cloudstack:instance xmlns:cloudstack="{CLOUDSTACK}"/>"#);
        match xml.find("</metadata>") {
            Some(at) => xml.insert_str(at, &mark),
            None => xml.insert_str(xml.rfind("</")?, &format!("<metadata>{mark}</metadata>")),
        }
    }
    let Named { name } = quick_xml::de::from_str(&xml).ok()?;
    xml.starts_with("<domain").then_some(Domain { name, xml })
}

fn is_secret_element(tag: &BytesStart) -> bool {
    SECRET_ELEMENTS.contains(&tag.local_name().as_ref())
}

/// Whether the content of `<sysinfo>` has an entry that is CloudStack's name for its product.
fn names_cloudstack(sysinfo: &str) -> bool {
    sysinfo.contains(">CloudStack KVM Hypervisor</entry>")
}

/// A child of `<metadata>` with nothing but its name and its namespaces.
fn mark(tag: &BytesStart) -> Option<BytesStart<'static>> {
    let mut kept = BytesStart::new(tag.name().as_ref().to_owned());
    for attribute in tag.attributes() {
        let attribute = attribute.ok()?;
        if attribute.key.as_namespace_binding().is_some() {
            let namespace = attribute.normalized_value(XmlVersion::Implicit1_0).ok()?;
            kept.push_attribute((attribute.key.0, without_credentials(&namespace).as_str()));
        }
    }
    Some(kept)
}

fn without_secret_attributes(
    tag: &BytesStart,
    arguments: &mut QemuArguments,
) -> Option<BytesStart<'static>> {
    let mut kept = BytesStart::new(tag.name().as_ref().to_owned());
    for attribute in tag.attributes() {
        let attribute = attribute.ok()?;
        let (key, value) = (
            attribute.key.0,
            attribute.normalized_value(XmlVersion::Implicit1_0).ok()?,
        );
        let value = match (tag.local_name().as_ref(), key) {
            _ if attribute.key.as_namespace_binding().is_some() => without_credentials(&value),
            // This is only the name under which libvirt keeps a TPM's key.
            ("encryption", "secret") if is_uuid(&value) => value.to_string(),
            _ if names_a_secret(key) || key == "query" => continue,
            ("arg", "value") => arguments.keep(&value),
            ("property", "value") if !stays("", &value) => REMOVED.to_owned(),
            ("source", "name") => without_query(&without_credentials(&value)).to_owned(),
            ("host", "name") => value.rsplit('@').next().unwrap_or_default().to_owned(),
            _ => without_credentials(&value),
        };
        kept.push_attribute((key, value.as_str()));
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxmox_config_keeps_its_hardware_and_loses_its_secrets() {
        let text = "#root: hunter2\nargs: -cpu host,+aes -device vfio-pci,host=01:00.0,x-vga=on \
            -object secret,id=s,data=hunter2,,hunter2=1 -spice port=1,password=hunter2 -append hunter2 \
            -device '{\"driver\":\"isa-applesmc\",\"osk\":\"hunter2\"}'\n\
            cipassword: hunter2\nkeyboard: de\nscsi1: iscsi://me:hunter2@san/t/1\nsshkeys: hunter2\n\n\
            [secret-snapshot]\ncipassword: hunter2\ndescription: hunter2\nargs: 'hunter2\n[special:cloudinit]\ncipassword: hunter2\n";
        let kept = proxmox_config(text);
        let (args, rest) = kept.split_once('\n').unwrap();
        assert_eq!(
            shlex::split(args).unwrap().join(" "),
            "args: -cpu host,+aes -device vfio-pci,host=01:00.0,x-vga=on -object secret,id=s,data=removed \
             -spice port=removed,password=removed -append removed -device {\"driver\":\"isa-applesmc\",\"osk\":\"removed\"}"
        );
        assert_eq!(
            rest,
            "keyboard: de\nscsi1: iscsi://san/t/1\n\n[secret-snapshot]\nargs: -removed\n[special:cloudinit]\n"
        );
        assert_eq!(
            proxmox_config("args: -cpu host,+aes\n"),
            "args: -cpu host,+aes\n"
        );
    }

    #[test]
    fn a_domain_keeps_its_hardware_and_loses_its_secrets() {
        let xml = "<domain><name>a&amp;b</name><!-- hunter2 --><description>hunter2</description>\
            <metadata><x:y k='hunter2'/><o:libosinfo><o:os id='rhel9'/></o:libosinfo></metadata>\
            <sysinfo><entry>hunter2</entry></sysinfo><os><cmdline>hunter2</cmdline></os>\
            <graphics type='vnc' passwd='hunter2'/><source query='k=hunter2'><cookies><cookie>hunter2</cookie></cookies></source>\
            <qemu:commandline><qemu:arg value='-cpu'/><qemu:arg value='EPYC,-svm'/><qemu:arg value='-fw_cfg'/>\
            <qemu:arg value='name=a,string=hunter2'/><qemu:env name='K' value='hunter2'/></qemu:commandline></domain>";
        let kept = domain(xml).unwrap();
        assert_eq!(kept.name, "a&b");
        assert_eq!(
            kept.xml.replace('"', "'"),
            "<domain><name>a&amp;b</name><metadata><x:y/><o:libosinfo><o:os id='rhel9'/></o:libosinfo></metadata>\
             <os></os><graphics type='vnc'/><source></source><qemu:commandline><qemu:arg value='-cpu'/>\
             <qemu:arg value='EPYC,-svm'/><qemu:arg value='-fw_cfg'/><qemu:arg value='name=removed,string=removed'/>\
             </qemu:commandline></domain>\n"
        );
        assert!((0..xml.len()).all(|length| domain(&xml[..length]).is_none()));
    }

    fn kept_of(body: &str) -> String {
        let kept = domain(&format!("<domain><name>a</name>{body}</domain>")).unwrap();
        let body = kept.xml.trim().replace('"', "'");
        body.replace("<domain><name>a</name>", "")
            .replace("</domain>", "")
    }

    #[test]
    fn a_domain_keeps_the_mark_of_its_owner() {
        for (given, kept) in [
            (
                "<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1' k='hunter2'>\
                 <nova:name>hunter2</nova:name></nova:instance>hunter2</metadata>",
                "<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>",
            ),
            (
                "<metadata xmlns:ovirt-vm='http://ovirt.org/vm/1.0'><ovirt-vm:vm>hunter2</ovirt-vm:vm></metadata>",
                "<metadata xmlns:ovirt-vm='http://ovirt.org/vm/1.0'><ovirt-vm:vm/></metadata>",
            ),
            (
                "<metadata><kubevirt xmlns='http://kubevirt.io'><uid>hunter2</uid></kubevirt></metadata>",
                "<metadata><kubevirt xmlns='http://kubevirt.io'/></metadata>",
            ),
            (
                "<sysinfo><system><entry name='product'>CloudStack KVM Hypervisor</entry>\
                 <entry name='serial'>hunter2</entry></system></sysinfo>",
                "<metadata><cloudstack:instance xmlns:cloudstack='http://cloudstack.apache.org/instance'/></metadata>",
            ),
        ] {
            assert_eq!(kept_of(given), kept);
        }
    }

    #[test]
    fn a_disks_address_loses_its_keys_and_tokens() {
        assert_eq!(
            kept_of(
                "<source protocol='https' name='/a.iso?sig=hunter2'><host name='me:hunter2@web'/></source>\
                 <source protocol='rbd' name='pool/a:id=me:key=hunter2=='/>\
                 <kernel>https://web/k?a=1&amp;sig=hunter2</kernel>"
            ),
            "<source protocol='https' name='/a.iso'><host name='web'/></source>\
             <source protocol='rbd' name='pool/a:id=me'/><kernel>https://web/k</kernel>"
        );
        assert_eq!(
            proxmox_config(
                "ide2: https://web/a.iso?sig=x,hunter2,media=cdrom,size=1G\n\
                 scsi0: rbd:pool/a:key=hunter2==:id=me,iops_rd=5\nscsi1: secrets:vm-1-disk-0,size=1G\n"
            ),
            "ide2: https://web/a.iso,media=cdrom,size=1G\nscsi0: rbd:pool/a,iops_rd=5\n\
             scsi1: secrets:vm-1-disk-0,size=1G\n"
        );
    }

    #[test]
    fn a_tpm_keeps_the_name_of_its_key() {
        let named = "<encryption secret='6d1c3f0e-0000-4000-8000-000000000001'/>";
        assert_eq!(kept_of(named), named);
        assert_eq!(kept_of("<encryption secret='hunter2'/>"), "<encryption/>");
    }

    #[test]
    fn a_machine_loses_its_kernels_command_line() {
        let kept =
            proxmox_config("args: -M q35+pve0,append=a,,pw=hunter2,smm=on -append -hunter2\n");
        assert_eq!(
            shlex::split(&kept).unwrap().join(" "),
            "args: -M q35+pve0,append=removed,smm=on -append removed"
        );
    }
}
