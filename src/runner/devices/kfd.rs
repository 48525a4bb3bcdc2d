//! Finds out how ROCm knows each AMD GPU, from the topology that the kernel's KFD driver shows.
//!
//! ROCm numbers the devices that it can open in the order of their nodes, and matches a UUID
//! against a node's `unique_id`. AMD's tools have another order, and on the MI300 and later another
//! id, so only the PCI address links the two.

use std::fs;
use std::path::Path;

use super::gpu::{Gpu, RocmId};

/// An AMD GPU as one of AMD's tools lists it.
#[derive(Debug, PartialEq)]
pub struct Card {
    pub gpu: Gpu,
    /// The PCI address, such as `0000:83:00.0`.
    pub address: Option<String>,
}

/// A GPU that this process may use.
pub struct Node {
    /// The card's PCI address. A partition's number is no part of it.
    address: String,
    /// The function of the PCI address, which since Linux 6.12 is the partition's number.
    function: u64,
    unique_id: u64,
    /// How the card's compute units are split, such as `CPX`, unless they are not.
    partitioning: Option<String>,
}

/// Reads the nodes in ROCm's order. `root` is the top of the file system. A node that a cgroup
/// hides cannot be read, and ROCm does not count it.
pub fn nodes(root: &Path) -> Vec<Node> {
    let folder = root.join("sys/class/kfd/kfd/topology/nodes");
    (0..)
        .map(|number: u32| folder.join(number.to_string()))
        .take_while(|node| node.is_dir())
        .filter_map(|node| fs::read_to_string(node.join("properties")).ok())
        .filter_map(|properties| node(root, &properties))
        .collect()
}

fn node(root: &Path, properties: &str) -> Option<Node> {
    let property = |name: &str| -> Option<u64> {
        let mut lines = properties.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
        value.trim().parse().ok()
    };
    // Processors are nodes too.
    if property("simd_count")? == 0 {
        return None;
    }

    // A container that has been given some of the cards still shows the nodes of all.
    let renderers = root.join("dev/dri");
    if let Some(minor) = property("drm_render_minor")
        && renderers.is_dir()
        && !renderers.join(format!("renderD{minor}")).exists()
    {
        return None;
    }

    let location = property("location_id")?;
    let domain = property("domain").unwrap_or(0);
    let bus = (location >> 8) & 0xff;
    let device = (location >> 3) & 0x1f;
    let address = format!("{domain:04x}:{bus:02x}:{device:02x}");

    let mode = format!("sys/bus/pci/devices/{address}.0/current_compute_partition");
    let mode = fs::read_to_string(root.join(mode)).unwrap_or_default();
    let is_split = ["DPX", "TPX", "QPX", "CPX"].contains(&mode.trim());

    Some(Node {
        address,
        function: location & 0x7,
        unique_id: property("unique_id").unwrap_or(0),
        partitioning: is_split.then(|| mode.trim().to_owned()),
    })
}

pub fn uuid(id: u64) -> Option<String> {
    (id != 0).then(|| format!("GPU-{id:016x}"))
}

/// Gives each card the id by which ROCm knows it, and leaves out those that ROCm cannot see. If no
/// card has a node, each keeps what the vendor's tool has said of it.
pub fn identify(cards: Vec<Card>, nodes: &[Node]) -> Vec<Gpu> {
    let mut free: Vec<(usize, &Node)> = nodes.iter().enumerate().collect();
    let mut identified = Vec::new();
    for card in &cards {
        let Some(at) = card
            .address
            .as_ref()
            .and_then(|address| find(address, &free))
        else {
            continue;
        };
        let (index, node) = free.remove(at);

        let sharing = nodes
            .iter()
            .filter(|other| other.unique_id == node.unique_id);
        let uuid = match sharing.count() {
            1 => uuid(node.unique_id),
            _ => None,
        };
        let mut gpu = card.gpu.clone();
        gpu.rocm = Some(RocmId { index, uuid });
        if let Some(mode) = &node.partitioning {
            gpu.model += &format!(" {mode}");
        }
        identified.push(gpu);
    }

    if identified.is_empty() {
        return cards.into_iter().map(|card| card.gpu).collect();
    }
    identified
}

/// Finds the node at a PCI address. Older kernels give all partitions of a card the function 0, and
/// then the first one that is still free is the one.
fn find(address: &str, free: &[(usize, &Node)]) -> Option<usize> {
    let (card, function) = address.rsplit_once('.')?;
    let with_function = |function: u64| {
        free.iter().position(|(_, node)| {
            node.address.eq_ignore_ascii_case(card) && node.function == function
        })
    };
    with_function(function.parse().ok()?).or_else(|| with_function(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Writes a topology with one processor and these GPUs, each as its location and its id. The
    /// properties of a GPU without them cannot be read, as under a cgroup.
    fn machine(gpus: &[Option<(u64, u64)>]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        let processor = Some("cpu_cores_count 64\nsimd_count 0\nlocation_id 0\n".to_owned());
        let gpus = gpus.iter().map(|gpu| {
            let (location, id) = (*gpu)?;
            Some(format!(
                "simd_count 1216\nlocation_id {location}\ndomain 0\nunique_id {id}\n"
            ))
        });

        for (number, properties) in [processor].into_iter().chain(gpus).enumerate() {
            let node = format!("sys/class/kfd/kfd/topology/nodes/{number}");
            let node = root.path().join(node);
            fs::create_dir_all(&node).unwrap();
            if let Some(properties) = properties {
                fs::write(node.join("properties"), properties).unwrap();
            }
        }
        root
    }

    fn identified(root: &tempfile::TempDir, addresses: &[&str]) -> Vec<Gpu> {
        let cards = addresses.iter().enumerate().map(|(index, address)| Card {
            gpu: Gpu {
                uuid: uuid(0x5e71a1),
                ..Gpu::card(&index.to_string(), "MI300X".to_owned())
            },
            address: Some(address.to_string()),
        });
        identify(cards.collect(), &nodes(root.path()))
    }

    fn rocm_names(gpus: &[Gpu]) -> Vec<String> {
        gpus.iter().map(Gpu::rocm_name).collect()
    }

    #[test]
    fn a_card_goes_by_the_kernels_id_and_order_and_not_by_its_serial_and_index() {
        let root = machine(&[Some((0xc500, 0xbeef)), Some((0x0500, 0xcafe))]);
        let gpus = identified(&root, &["0000:05:00.0", "0000:C5:00.0"]);

        assert_eq!(
            rocm_names(&gpus),
            ["GPU-000000000000cafe", "GPU-000000000000beef"]
        );
        assert!(gpus[0].is_for_rocm("1") && gpus[0].is("0"));
    }

    #[test]
    fn under_a_cgroup_rocm_counts_from_zero_and_hidden_cards_are_left_out() {
        let root = machine(&[None, None, Some((0x2600, 0))]);
        let gpus = identified(&root, &["0000:05:00.0", "0000:15:00.0", "0000:26:00.0"]);

        assert_eq!((gpus.len(), gpus[0].name.as_str()), (1, "2"));
        assert_eq!(rocm_names(&gpus), ["0"]);
    }

    #[test]
    fn partitions_that_share_an_id_go_by_number_and_are_not_the_whole_cards_model() {
        for second in [0x0500, 0x0501] {
            let root = machine(&[Some((0x0500, 7)), Some((second, 7))]);
            let card = root.path().join("sys/bus/pci/devices/0000:05:00.0");
            fs::create_dir_all(&card).unwrap();
            fs::write(card.join("current_compute_partition"), "DPX\n").unwrap();

            let gpus = identified(&root, &["0000:05:00.0", "0000:05:00.1"]);
            assert_eq!(rocm_names(&gpus), ["0", "1"]);
            assert_eq!(gpus[1].model, "MI300X DPX");
        }
    }
}
