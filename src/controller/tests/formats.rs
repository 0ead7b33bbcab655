use std::collections::BTreeMap;

use super::fixture::*;

#[test]
fn a_damaged_partition_of_format_1_leads_again_once_restored() {
    let (topic, one) = (disk(5), nodes(&[1]));
    let partition = |leader: Option<NodeId>, epoch: i32| ((one.clone(), one.clone()), (leader, (epoch, epoch)));
    let (whole, damaged) = (PartitionId { topic, index: 0 }, PartitionId { topic, index: 1 });
    let (no_rack, no_endpoints) = (None::<String>, Vec::<Endpoint>::new());
    let overrides = BTreeMap::<String, String>::new();
    let records = [
        ((2_u8, (NodeId(1), 4_i64)), (no_rack, (no_endpoints, vec![disk(1)]))).to_bytes(),
        ((3_u8, topic), (("t".to_owned(), overrides), vec![partition(Some(NodeId(1)), 0)])).to_bytes(),
        ((4_u8, topic), vec![partition(Some(NodeId(1)), 0)]).to_bytes(),
        ((5_u8, damaged), partition(None, 1)).to_bytes(),
    ];
    let mut c = Cluster::of(0);
    records.iter().for_each(|bytes| c.image.replay(&Record::from_bytes(bytes).unwrap()));
    c.register(1);
    c.unfence(1, Some(&[damaged]));
    c.expect(whole, Some(1), &[1], &[]);
    c.expect(damaged, None, &[], &[]);
    c.start(1);
    c.expect(damaged, Some(1), &[1], &[]);
    assert_eq!(c.run_of(1).epoch, 6);
}
