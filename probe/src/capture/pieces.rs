//! The objects of a JSON, YAML or XML file, each sent where its kind belongs.

use std::io::Read;

use hostcap_compute::class::VirtualMachineClass;
use hostcap_compute::host::{FailedRead, Host};
use hostcap_compute::platform::{Definitions, InvalidDefinition, ObjectKind, Role, VmObject};
use hostcap_compute::text::nearest;

use super::file::Parsed;
use super::visit::Visit;
use super::{Document, Subject, VmForm, in_parallel};
use crate::decode::format::{self, Element, Suspicion, UNRECOGNISED};
use crate::decode::libvirt::{self, Expander};
use crate::decode::object::Markers;
use crate::input::Error;
use crate::input::manifest::{Head, Manifest, ObjectKey};
use crate::input::stream::{self, Piece, Stream, Syntax};

/// What a piece gives. A class is also a part of Deckhouse's VMs, so one piece can give several.
pub(super) enum Item {
    Host(Box<Host>),
    FailedRead(Box<FailedRead>),
    Other(Other),
    /// A fault that costs only this piece.
    Fault(Suspicion, String),
    /// An item without a kind was taken for a Node.
    PresumedNode,
    /// The end of a list, with its kind. A fault here is one of the whole file.
    List(Result<Option<String>, String>),
}

/// What is no host, and goes to the sink.
pub(super) enum Other {
    /// A VM or what bears on one, with its kind.
    Object(VmObject, String),
    /// A libvirt domain, or a VM's settings.
    Text(String),
    Class(Box<VirtualMachineClass>),
    Document(Document),
    /// What is not wanted, by its kind.
    Ignored(String),
}

/// How [`Other::Ignored`] names what has no `kind`.
pub(super) const A_HOST: &str = "host capture";
pub(super) const A_VM: &str = "VM definition";

impl From<Other> for Item {
    fn from(other: Other) -> Self {
        Self::Other(other)
    }
}

impl Visit<'_> {
    pub(super) fn pieces(
        self,
        file: &str,
        (stream, syntax): (Stream<impl Read>, Syntax),
        parsed: &mut Parsed,
    ) -> Result<(), String> {
        let expander = Expander::new(self.reader.catalog);
        stream.split(syntax, |pieces| {
            let read = in_parallel(pieces, |piece| {
                let key = self.bundle.and_then(|_| ObjectKey::of(piece));
                (key, self.items(piece, &expander))
            });
            for (piece, (key, items)) in pieces.iter().zip(read) {
                if key.is_none_or(|key| self.sink().seen_objects.insert(key)) {
                    (items.into_iter())
                        .try_for_each(|it| self.add(it, file, piece.line, parsed))?;
                }
            }
            Ok(())
        })
    }

    fn items(self, piece: &Piece, expander: &Expander) -> Vec<Item> {
        let items = match piece.syntax {
            Syntax::Xml => self.element(piece, expander).map(|item| vec![item]),
            _ => self.object(piece, expander),
        };
        items.unwrap_or_else(|cause| match piece.role {
            stream::Role::List => vec![Item::List(Err(cause))],
            _ => vec![Item::Fault(Suspicion::of(piece.bytes), cause)],
        })
    }

    fn element(self, piece: &Piece, expander: &Expander) -> Result<Item, String> {
        let (wanted, text) = (self.wanted, piece.text()?);
        let is_vm = match Element::of(piece.root_name()?).map_err(|cause| piece.fault(cause))? {
            Element::Cpu if wanted.subject == Subject::Hosts => false,
            Element::Cpu => (self.is_named && !wanted.hosts) || format::is_guest_cpu(text),
            element => element == Element::Domain,
        };
        Ok(match is_vm {
            true if wanted.vms == Some(VmForm::Any) => Other::Text(text.to_owned()).into(),
            true => Other::Ignored(A_VM.to_owned()).into(),
            false => self.host(piece, A_HOST, || {
                libvirt::parse_piece(piece, expander).map(|it| self.reader.interner.intern(it))
            }),
        })
    }

    fn object(self, piece: &Piece, expander: &Expander) -> Result<Vec<Item>, String> {
        let head = format::head_of(piece)?;
        if head.is_list(piece) {
            let end = head.check_list(piece).map(|()| head.kind);
            let inner = piece.inner_items()?;
            let items = (inner.iter()).flat_map(|it| self.items(&piece.inner_item(it), expander));
            return Ok(items.chain([Item::List(end)]).collect());
        }
        let Some(name) = head.kind.as_deref().filter(|name| !name.is_empty()) else {
            return self.object_without_kind(piece, &head);
        };
        let (wanted, version) = (self.wanted, head.api_version.as_deref().unwrap_or_default());
        let kind = ObjectKind::of(version, name);
        let is_kubevirt_vm = kind == Some(ObjectKind::Vm) && version.starts_with("kubevirt.io/");
        let mut items = Vec::new();
        match kind {
            Some(ObjectKind::Node) if wanted.hosts => items.push(self.node(piece)),
            Some(ObjectKind::FailedRead) if wanted.hosts => {
                items.push(Item::FailedRead(piece.decode(&piece.document()?)?));
            }
            Some(_) => {}
            None => items.extend(self.slip(piece, name)),
        }
        let is_class = wanted.classes && kind == Some(ObjectKind::Class);
        let is_of_vms = kind.is_some_and(|kind| match wanted.vms {
            Some(VmForm::Any) => kind.role() != Role::Host,
            Some(_) => is_kubevirt_vm || completes_kubevirt_vm(kind),
            None => false,
        });
        let is_beside_vms =
            |kind: ObjectKind| matches!(kind.role(), Role::Context | Role::Surroundings);
        let is_of_vms = is_of_vms || (wanted.surroundings && kind.is_some_and(is_beside_vms));
        let is_kept_whole = wanted.vms == Some(VmForm::Documents);
        if is_class || is_of_vms || is_kept_whole {
            let document = piece.document()?;
            if is_class {
                items.push(Other::Class(piece.decode(&document)?).into());
            }
            if is_of_vms {
                let object = piece.decode(&document).map_err(advise_on_patch)?;
                items.push(Other::Object(object, name.to_owned()).into());
            }
            if is_kept_whole {
                items.push(whole(piece.decode(&document)?, is_kubevirt_vm));
            }
        }
        if items.is_empty() {
            // What was joined to it without a `---` may be wanted.
            piece.peek::<Head>()?;
            items.push(Other::Ignored(name.to_owned()).into());
        }
        Ok(items)
    }

    /// A Node or a VM whose kind is mistyped or cut short would otherwise go unjudged.
    fn slip(self, piece: &Piece, kind: &str) -> Option<Item> {
        let node = ObjectKind::Node.name();
        if self.wanted.hosts && (node.starts_with(kind) || nearest(kind, [node]).is_some()) {
            let cause = format!("there is no kind {kind}; did you mean {node}?");
            return Some(Item::Fault(Suspicion::HOSTS, piece.fault(cause)));
        }
        let slip = self
            .wanted
            .vms
            .and(Definitions::check_kind("", kind).err())?;
        Some(Item::Fault(Suspicion::VMS, piece.fault(slip.cause)))
    }

    fn object_without_kind(self, piece: &Piece, head: &Head) -> Result<Vec<Item>, String> {
        let (reader, wanted) = (self.reader, self.wanted);
        let (is_object, is_item) = (head.metadata.is_some(), piece.role == stream::Role::Item);
        let markers = (!is_object).then(|| piece.parse()).transpose()?;
        if let Some(markers) = markers.filter(Markers::are_of_host) {
            let host = || Ok(reader.interner.intern(markers.host(piece, reader.catalog)?));
            return Ok(vec![self.host(piece, A_HOST, host)]);
        }
        // The items of the API server's own lists have no kind.
        let may_be_node = wanted.hosts && head.api_version.as_deref().is_none_or(|it| it == "v1");
        if is_object && may_be_node && (is_item || wanted.subject == Subject::Hosts) {
            Ok(vec![Item::PresumedNode, self.node(piece)])
        } else if is_object && is_item && wanted.subject == Subject::Classes {
            Ok(vec![Other::Class(piece.decode(&piece.document()?)?).into()])
        } else if wanted.vms == Some(VmForm::Documents) {
            Ok(vec![whole(piece.decode(&piece.document()?)?, false)])
        } else if is_object {
            Err(piece.fault("the object has no kind"))
        } else {
            Err(piece.fault(UNRECOGNISED))
        }
    }

    fn node(self, piece: &Piece) -> Item {
        self.host(piece, "Node", || {
            Ok(self.reader.interner.host_of(piece.parse()?))
        })
    }

    fn host(
        self,
        piece: &Piece,
        kind: &str,
        decode: impl FnOnce() -> Result<Host, String>,
    ) -> Item {
        match self.wanted.hosts.then(decode) {
            Some(Ok(host)) => Item::Host(Box::new(host)),
            Some(Err(cause)) => {
                // A VM may have been joined to it without a `---`.
                let vms = Suspicion::of(piece.bytes).vms;
                Item::Fault(
                    Suspicion {
                        vms,
                        ..Suspicion::HOSTS
                    },
                    cause,
                )
            }
            None => Other::Ignored(kind.to_owned()).into(),
        }
    }

    /// The error is a fault of the whole file.
    pub(super) fn add(
        self,
        item: Item,
        file: &str,
        line: usize,
        parsed: &mut Parsed,
    ) -> Result<(), String> {
        match item {
            Item::Host(host) => parsed.hosts.push(*host),
            Item::FailedRead(failed) => parsed.failed_reads.push(*failed),
            Item::Fault(suspicion, cause) => parsed.faults.push((suspicion, cause)),
            Item::PresumedNode => parsed.has_presumed_nodes = true,
            Item::List(kind) => {
                parsed.has_list = true;
                let other = kind?.filter(|kind| kind != "List" && kind != "NodeList");
                if let Some(kind) = other.filter(|_| parsed.has_presumed_nodes) {
                    return Err(format!(
                        "the items of this {kind} have no kind; use `kubectl get -o json`"
                    ));
                }
                parsed.has_presumed_nodes = false;
            }
            Item::Other(item) => {
                parsed.has_others = true;
                match self.store(item, file, line) {
                    Ok(is_taken) => parsed.has_taken |= is_taken,
                    Err(invalid) => self.sink().fail(Error::new(invalid.place, invalid.cause)),
                }
            }
        }
        Ok(())
    }

    /// Puts what is no host into the sink, and says whether it was of use.
    fn store(self, item: Other, file: &str, line: usize) -> Result<bool, InvalidDefinition> {
        let mut sink = self.sink();
        let (contents, place) = (&mut sink.contents, format!("{file}, line {line}"));
        let mut ignored = None;
        match item {
            Other::Object(object, _) if self.wanted.vms.is_none() => {
                contents.definitions.add_surrounding(&place, object)?;
                return Ok(false);
            }
            Other::Object(object, kind) => {
                ignored = (!contents.definitions.add_manifest(&place, object)?).then_some(kind);
            }
            Other::Text(text) => contents.definitions.add_text_at(file, line, &text)?,
            Other::Class(class) => contents.classes.push(Manifest {
                value: *class,
                place,
            }),
            Other::Document(value) => contents.documents.push(Manifest { value, place }),
            Other::Ignored(kind) => ignored = Some(kind),
        }
        let Some(kind) = ignored else {
            sink.has_taken = true;
            return Ok(true);
        };
        contents.ignored.add(kind, file, line);
        Ok(false)
    }
}

/// A patch has the kind of its object, and lacks the fields that it leaves alone.
fn advise_on_patch(mut cause: String) -> String {
    if cause.ends_with("has no template") || cause.ends_with("has no spec") {
        cause += "; if it is a patch, give the output of `kustomize build`";
    }
    cause
}

fn completes_kubevirt_vm(kind: ObjectKind) -> bool {
    use ObjectKind::{Instance, Migration, Namespace, Pod};
    kind.role() == Role::Context || matches!(kind, Instance | Migration | Namespace | Pod)
}

fn whole(object: serde_json::Value, is_vm: bool) -> Item {
    let json = object.to_string().into();
    Other::Document(Document { json, is_vm }).into()
}
