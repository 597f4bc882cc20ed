//! `"normalize": "digits"`. Part of the stored format: identities hold its result.

use crate::headers::Headers;

/// The zero of each run of ten decimal digits in Unicode 14.
const ZEROS: [u32; 66] = [
    0x30, 0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66,
    0xde6, 0xe50, 0xed0, 0xf20, 0x1040, 0x1090, 0x17e0, 0x1810, 0x1946, 0x19d0, 0x1a80, 0x1a90,
    0x1b50, 0x1bb0, 0x1c40, 0x1c50, 0xa620, 0xa8d0, 0xa900, 0xa9d0, 0xa9f0, 0xaa50, 0xabf0, 0xff10,
    0x104a0, 0x10d30, 0x11066, 0x110f0, 0x11136, 0x111d0, 0x112f0, 0x11450, 0x114d0, 0x11650,
    0x116c0, 0x11730, 0x118e0, 0x11950, 0x11c50, 0x11d50, 0x11da0, 0x16a60, 0x16ac0, 0x16b50,
    0x1d7ce, 0x1d7d8, 0x1d7e2, 0x1d7ec, 0x1d7f6, 0x1e140, 0x1e2f0, 0x1e950, 0x1fbf0,
];

/// The digits of `value`, in ASCII. Phone libraries read the digits of other scripts too, so to drop
/// those would give one number many budgets.
pub(super) fn of(value: &[u8]) -> Vec<u8> {
    value.utf8_chunks().flat_map(|chunk| chunk.valid().chars()).filter_map(digit).collect()
}

/// The same for each member of a list, which stays a list.
pub(super) fn of_each(members: &[Vec<u8>]) -> Vec<u8> {
    members.iter().map(|member| (of(member), b"")).collect::<Headers>().to_wire()
}

fn digit(character: char) -> Option<u8> {
    let code = u32::from(character);
    let zero = ZEROS[..ZEROS.partition_point(|zero| *zero <= code)].last()?;
    (code - zero < 10).then(|| b'0' + (code - zero) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_the_same_digits_in_every_layout_and_script() {
        for sent in ["15550100", "+1 555-0100", "(1) 555.01/00\n", "tel:１５５５٠١۰०", "1555010𝟘"]
        {
            assert_eq!(of(sent.as_bytes()), b"15550100", "{sent}");
        }
        assert_eq!(of(b"1\xff2\xef\xbc"), b"12");
        assert_eq!(of("none: /²½".as_bytes()), b"");
    }
}
