//! The names of HTTP's requests, without what may be a secret.

const LONGEST_NAME: usize = 1024;

pub fn shortened(bytes: &[u8]) -> String {
    let mut name = String::from_utf8_lossy(&bytes[..bytes.len().min(LONGEST_NAME)]).into_owned();
    if bytes.len() > LONGEST_NAME {
        name.push_str("...");
    }
    name
}

/// A query string keeps only its keys, and a proxy's target loses its user and password.
pub fn of_http(method: &[u8], target: &[u8]) -> String {
    let until = |bytes: &'_ [u8], ends: &[u8]| {
        bytes.iter().position(|byte| ends.contains(byte)).unwrap_or(bytes.len())
    };
    let target = &target[..until(target, b"#")];
    let (mut path, query) = target.split_at(until(target, b"?;"));
    let mut name = [method, b" "].concat();
    if !path.starts_with(b"/") {
        let host = memchr::memmem::find(path, b"://").map_or(0, |at| at + 3);
        let authority = &path[host..][..until(&path[host..], b"/")];
        name.extend(&path[..host]);
        path = &path[host + memchr::memrchr(b'@', authority).map_or(0, |at| at + 1)..];
    }
    name.extend(path);
    let mut rest = query;
    while let Some((&separator, after)) = rest.split_first() {
        // A semicolon may be part of a value.
        let (part, next) =
            after.split_at(until(after, if separator == b';' { b"?" } else { b"&" }));
        name.push(separator);
        name.extend(
            memchr::memchr(b'=', part)
                .filter(|&at| is_key(&part[..at], &part[at + 1..]))
                .map_or(&[][..], |at| &part[..=at]),
        );
        name.extend((!part.is_empty()).then_some(b'?'));
        rest = next;
    }
    shortened(&name)
}

/// A bare token in base64 ends with the same sign.
fn is_key(before: &[u8], after: &[u8]) -> bool {
    const LONGEST_WITHOUT_VALUE: usize = 10;
    before.len() <= LONGEST_WITHOUT_VALUE || after.iter().any(|&byte| byte != b'=')
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_has_no_values() {
        let cases = [
            ("/a/b", "GET /a/b"),
            ("/s?q=cat&token=s3;cret#part", "GET /s?q=?&token=?"),
            ("/s?s3cret&&a=", "GET /s??&&a=?"),
            ("/s?czNjcmV0czNjcmV0cw==", "GET /s??"),
            ("/shop;jsessionid=s3cret?x=1", "GET /shop;jsessionid=??x=?"),
            ("http://ann:s3@cret@host/p@q?k=v", "GET http://host/p@q?k=?"),
        ];
        for (target, name) in cases {
            assert_eq!(super::of_http(b"GET", target.as_bytes()), name);
        }
    }
}
