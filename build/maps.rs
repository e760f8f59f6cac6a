//! Derives from Envoy's descriptors where each message can hold a map. `canonical.rs` sorts those maps.

use std::collections::{BTreeMap, BTreeSet};

use prost_types::{DescriptorProto, FileDescriptorSet};

/// Every message by its full name.
type Messages<'a> = BTreeMap<String, &'a DescriptorProto>;

fn collect<'a>(scope: &str, declared: &'a [DescriptorProto], all: &mut Messages<'a>) {
    for message in declared {
        let name = format!("{scope}.{}", message.name());
        collect(&name, &message.nested_type, all);
        all.insert(name, message);
    }
}

/// The number and the type of each field that is a message or an enum.
fn fields(message: &DescriptorProto) -> impl Iterator<Item = (i32, &str)> {
    message.field.iter().filter_map(|field| Some((field.number(), field.type_name().strip_prefix('.')?)))
}

fn is_map_entry(message: &DescriptorProto) -> bool {
    message.options.as_ref().is_some_and(|options| options.map_entry())
}

/// A Rust expression for a slice of `Layout`, sorted by name.
pub(crate) fn table(descriptors: &FileDescriptorSet) -> String {
    let mut all = Messages::new();
    descriptors.file.iter().for_each(|file| collect(file.package(), &file.message_type, &mut all));

    // Types refer to each other in circles, so this grows until nothing is added.
    let mut relevant = BTreeSet::<&str>::new();
    loop {
        let is_relevant =
            |message| is_map_entry(message) || fields(message).any(|(_, of)| relevant.contains(of));
        let found: BTreeSet<&str> =
            all.iter().filter(|(_, message)| is_relevant(message)).map(|(name, _)| name.as_str()).collect();
        if found == relevant {
            break;
        }
        relevant = found;
    }

    let names = Vec::from_iter(relevant);
    let row = |name: &&str| {
        let message = all[*name];
        let leads = fields(message).filter_map(|(number, of)| Some((number, names.binary_search(&of).ok()?)));
        let (is_map_entry, leads) = (is_map_entry(message), Vec::from_iter(leads));
        format!("Layout {{ name: {name:?}, is_map_entry: {is_map_entry}, fields: &{leads:?} }},\n")
    };
    format!("&[{}]", names.iter().map(row).collect::<String>())
}
