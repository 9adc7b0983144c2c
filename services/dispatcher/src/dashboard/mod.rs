//! The dashboard: static files that call the API from the browser. They hold no data, so they need no token.

use axum::Router;
use axum::http::{HeaderMap, HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rust_embed::{Embed, EmbeddedFile};

#[derive(Embed)]
#[folder = "src/dashboard/assets"]
struct Assets;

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
    let files = Assets::iter().filter_map(|path| Some((Assets::get(&path)?, path)));
    files.fold(Router::new(), |router, (file, path)| {
        let route = if path == "index.html" { "/".to_owned() } else { format!("/assets/{path}") };
        router.route(&route, get(move |request: HeaderMap| async move { serve(&path, file, &request) }))
    })
}

fn serve(path: &str, file: EmbeddedFile, request: &HeaderMap) -> Response {
    let etag = format!("\"{}\"", hex::encode(file.metadata.sha256_hash()));
    // Not an exact match: the header is a list, and a proxy that compresses marks the tag as weak.
    let cached = request.get(header::IF_NONE_MATCH).and_then(|tags| tags.to_str().ok());
    if cached.is_some_and(|tags| tags.contains(&etag)) {
        return (StatusCode::NOT_MODIFIED, HEADERS, [(header::ETAG, etag)]).into_response();
    }
    let media_type = format!("{}; charset=utf-8", mime_guess::from_path(path).first_or_text_plain());
    (HEADERS, [(header::ETAG, etag), (header::CONTENT_TYPE, media_type)], file.data).into_response()
}
