//! The dashboard: static files that call the API from the browser. They hold no data, so they need no token.

mod assets;

use axum::{
    Router,
    http::{HeaderMap, HeaderName, StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use sha2::{Digest, Sha256};

/// Only our own files run, no string can become markup or code, and no other page can frame ours.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 6] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::X_FRAME_OPTIONS, "DENY"),
    (header::REFERRER_POLICY, "same-origin"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    // Browsers ask each time whether their copy is current, so an upgrade shows at the next load.
    (header::CACHE_CONTROL, "no-cache"),
];

pub(crate) fn router() -> Router {
    assets::FILES.iter().fold(Router::new(), |router, &(path, text)| {
        let route = if path == "index.html" { "/".to_owned() } else { format!("/assets/{path}") };
        let digest: String = Sha256::digest(text)[..12].iter().map(|byte| format!("{byte:02x}")).collect();
        let file = File { text, media_type: media_type(path), etag: format!("\"{digest}\"") };
        router.route(&route, get(move |request: HeaderMap| async move { file.serve(&request) }))
    })
}

#[derive(Clone)]
struct File {
    text: &'static str,
    media_type: &'static str,
    etag: String,
}

impl File {
    fn serve(&self, request: &HeaderMap) -> Response {
        // Not an exact match: the header is a list, and a proxy that compresses marks the tag as weak.
        let held = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
        let etag = [(header::ETAG, self.etag.as_str())];
        if held.is_some_and(|tags| tags.contains(&self.etag)) {
            return (StatusCode::NOT_MODIFIED, HEADERS, etag).into_response();
        }
        (HEADERS, etag, [(header::CONTENT_TYPE, self.media_type)], self.text).into_response()
    }
}

fn media_type(path: &str) -> &'static str {
    match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    }
}
