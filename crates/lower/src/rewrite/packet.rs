//! Legacy packet loads.

use kopsc_isa::{AluOp, Cond, Size, UnaryOp};
use kopsc_platform::members::{SKB_DATA, SKB_DATA_LEN, SKB_LEN};
use kopsc_platform::rewrite::PACKET_LOADS;
use kopsc_platform::{Formula, KernelField, Layouts, MissingField};

/// A legacy packet load. Its inputs are the context and the offset, of which the low half counts.
/// It gives the number, or a negative one if the packet has no such bytes.
pub fn load_packet(size: Size, layouts: &Layouts) -> Result<Formula, MissingField> {
    let field = |member: KernelField| {
        Ok(Formula::argument(0).load(member.size, layouts.offset(member)? as i32))
    };
    let (linear, data) = (field(SKB_LEN)?.alu(AluOp::Sub, field(SKB_DATA_LEN)?), field(SKB_DATA)?);
    let slow = Formula::plain_call(super::function(PACKET_LOADS[size.bytes().ilog2() as usize]), 2);
    // A negative offset counts from a header. Taken as unsigned, it lies past any linear part.
    Ok(Formula::argument(1).unary(UnaryOp::ZeroExtend(Size::B4)).bind(|offset| {
        let bytes = data.clone().alu(AluOp::Add, offset.clone()).load(size, 0);
        let fast = if size == Size::B1 { bytes } else { bytes.unary(UnaryOp::Swap(size)) };
        let end = offset.alu(AluOp::Add, i64::from(size.bytes()));
        end.choose(Cond::Le, linear.clone(), fast, slow.clone())
    }))
}
