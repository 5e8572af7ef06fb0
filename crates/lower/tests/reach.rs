//! Safe programs that the back ends must not be given.

use kopsc_elf::Object;
use kopsc_verifier::{ErrorCode, verify};

#[test]
fn a_load_from_a_map_itself_is_not_native() {
    let text = ".map m hash key=4 value=4 max=1\nlddw %r1, map m\nldxw %r0, [%r1+24]\nexit\n";
    let object = Object::from_text("case", text).unwrap();
    let program = verify(&object, &object.programs[0]).unwrap();
    assert_eq!(kopsc_lower::check_native(&program).unwrap_err().code, ErrorCode::Unsupported);
}
