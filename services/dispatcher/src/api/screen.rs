//! What every request to `/v1` must pass, so that no handler can forget a check.

use axum::extract::{MatchedPath, Request};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;

use super::access::roles_for;
use super::input::Params;
use super::openapi;
use super::state::Shared;
use super::types::{Problem, Result, Role};

pub(super) async fn request(
    api: Shared,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (method, route) = (request.method(), route.as_str());
    let granted = api.access.identify(method, request.headers())?;
    let needed = roles_for(method, route);
    if !needed.iter().any(|role| granted.contains(role)) {
        let needed = needed.iter().map(Role::to_string).collect::<Vec<_>>().join(" or ");
        return Err(Problem::new(StatusCode::FORBIDDEN, format!("{method} {route} needs the role {needed}")));
    }
    if request.uri().query().is_some() {
        let method = if method == Method::HEAD { &Method::GET } else { method };
        Params::of(request.uri())?.allow_only(&openapi::query_parameters(&api.document, method, route))?;
    }
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    Ok(response)
}
