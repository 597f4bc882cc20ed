//! Hostcalls that take bytes and never panic. The SDK's wrappers want UTF-8, trap on a status
//! that they do not expect, and cannot set a reply's details.

use std::ptr::null_mut;

use proxy_wasm::types::{BufferType, MapType, MetricType, StreamType};

const OK: u32 = 0;
const CAS_MISMATCH: u32 = 8;
const WALL_CLOCK: u32 = 0;
const MONOTONIC_CLOCK: u32 = 1;

#[link(wasm_import_module = "env")]
unsafe extern "C" {
    fn proxy_get_header_map_pairs(map: MapType, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_set_header_map_pairs(map: MapType, data: *const u8, size: usize) -> u32;
    fn proxy_get_header_map_value(
        map: MapType,
        name: *const u8,
        name_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_add_header_map_value(
        map: MapType,
        name: *const u8,
        name_size: usize,
        data: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_replace_header_map_value(
        map: MapType,
        name: *const u8,
        name_size: usize,
        data: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_remove_header_map_value(map: MapType, name: *const u8, name_size: usize) -> u32;
    fn proxy_get_buffer_bytes(
        buffer: BufferType,
        start: usize,
        most: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_buffer_bytes(
        buffer: BufferType,
        start: usize,
        replaced: usize,
        data: *const u8,
        size: usize,
    ) -> u32;
    fn proxy_get_property(
        path: *const u8,
        path_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_set_property(path: *const u8, path_size: usize, data: *const u8, size: usize) -> u32;
    fn proxy_call_foreign_function(
        name: *const u8,
        name_size: usize,
        arguments: *const u8,
        arguments_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
    ) -> u32;
    fn proxy_get_shared_data(
        key: *const u8,
        key_size: usize,
        data: *mut *mut u8,
        size: *mut usize,
        cas: *mut u32,
    ) -> u32;
    fn proxy_set_shared_data(
        key: *const u8,
        key_size: usize,
        data: *const u8,
        size: usize,
        cas: u32,
    ) -> u32;
    fn proxy_register_shared_queue(name: *const u8, name_size: usize, queue: *mut u32) -> u32;
    fn proxy_enqueue_shared_queue(queue: u32, data: *const u8, size: usize) -> u32;
    fn proxy_dequeue_shared_queue(queue: u32, data: *mut *mut u8, size: *mut usize) -> u32;
    fn proxy_send_local_response(
        status: u32,
        details: *const u8,
        details_size: usize,
        body: *const u8,
        body_size: usize,
        headers: *const u8,
        headers_size: usize,
        grpc_status: i32,
    ) -> u32;
    safe fn proxy_continue_stream(stream: StreamType) -> u32;
    safe fn proxy_close_stream(stream: StreamType) -> u32;
    safe fn proxy_set_effective_context(context: u32) -> u32;
    safe fn proxy_set_tick_period_milliseconds(period: u32) -> u32;
    fn proxy_define_metric(
        kind: MetricType,
        name: *const u8,
        name_size: usize,
        id: *mut u32,
    ) -> u32;
    safe fn proxy_increment_metric(id: u32, offset: i64) -> u32;
    safe fn proxy_record_metric(id: u32, value: u64) -> u32;
}

// Envoy offers these to every module, whatever target it was built for.
#[link(wasm_import_module = "wasi_snapshot_preview1")]
unsafe extern "C" {
    fn random_get(buffer: *mut u8, size: usize) -> u32;
    fn clock_time_get(clock: u32, precision: u64, nanos: *mut u64) -> u32;
    fn environ_sizes_get(count: *mut usize, size: *mut usize) -> u32;
    fn environ_get(starts: *mut *mut u8, buffer: *mut u8) -> u32;
}

// SAFETY, for every block below: each pointer comes with its own length, or is to a local that
// the host fills in, and the host keeps none of them past the call.

/// Takes over the bytes that a hostcall returns.
fn returned(call: impl FnOnce(*mut *mut u8, *mut usize) -> u32) -> Option<Vec<u8>> {
    let (mut data, mut size) = (null_mut(), 0);
    if call(&raw mut data, &raw mut size) != OK {
        return None;
    }
    // SAFETY: the host got exactly `size` bytes from the SDK's allocator export, and filled them.
    Some(if data.is_null() || size == 0 {
        Vec::new()
    } else {
        unsafe { Vec::from_raw_parts(data, size, size) }
    })
}

pub(super) fn header_pairs(map: MapType) -> Option<Vec<u8>> {
    returned(|data, size| unsafe { proxy_get_header_map_pairs(map, data, size) })
}

pub(super) fn set_header_pairs(map: MapType, wire: &[u8]) {
    unsafe { proxy_set_header_map_pairs(map, wire.as_ptr(), wire.len()) };
}

pub(super) fn has_header(map: MapType, name: &[u8]) -> bool {
    returned(|data, size| unsafe {
        proxy_get_header_map_value(map, name.as_ptr(), name.len(), data, size)
    })
    .is_some()
}

pub(super) fn add_header(map: MapType, name: &[u8], value: &[u8]) {
    unsafe {
        proxy_add_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len())
    };
}

pub(super) fn replace_header(map: MapType, name: &[u8], value: &[u8]) {
    unsafe {
        proxy_replace_header_map_value(map, name.as_ptr(), name.len(), value.as_ptr(), value.len())
    };
}

pub(super) fn remove_header(map: MapType, name: &[u8]) {
    unsafe { proxy_remove_header_map_value(map, name.as_ptr(), name.len()) };
}

pub(super) fn buffer(buffer: BufferType, most: usize) -> Vec<u8> {
    let read =
        || returned(|data, size| unsafe { proxy_get_buffer_bytes(buffer, 0, most, data, size) });
    (most > 0).then(read).flatten().unwrap_or_default()
}

pub(super) fn set_buffer(buffer: BufferType, replaced: usize, bytes: &[u8]) {
    unsafe { proxy_set_buffer_bytes(buffer, 0, replaced, bytes.as_ptr(), bytes.len()) };
}

pub(super) fn property(path: &str) -> Option<Vec<u8>> {
    returned(|data, size| unsafe { proxy_get_property(path.as_ptr(), path.len(), data, size) })
}

pub(super) fn set_property(name: &str, value: &[u8]) {
    unsafe { proxy_set_property(name.as_ptr(), name.len(), value.as_ptr(), value.len()) };
}

/// Makes a property last for the client's whole request, across internal redirects.
pub(super) fn declare_for_request(name: &str) {
    // Envoy's DeclarePropertyArguments in protobuf: field 1 is the name, which is shorter than 128
    // bytes, and field 5 the life span, DownstreamRequest.
    let message = [&[0x0a, name.len() as u8], name.as_bytes(), &[0x28, 1]].concat();
    let function = "declare_property";
    returned(|data, size| unsafe {
        let (name, arguments) = (function.as_ptr(), message.as_ptr());
        proxy_call_foreign_function(name, function.len(), arguments, message.len(), data, size)
    });
}

pub(super) fn shared_data(key: &[u8]) -> Option<(Vec<u8>, u32)> {
    let mut cas = 0;
    let value = returned(|data, size| unsafe {
        proxy_get_shared_data(key.as_ptr(), key.len(), data, size, &raw mut cas)
    })?;
    Some((value, cas))
}

/// False if another worker wrote first.
pub(super) fn set_shared_data(key: &[u8], value: &[u8], cas: u32) -> bool {
    unsafe {
        proxy_set_shared_data(key.as_ptr(), key.len(), value.as_ptr(), value.len(), cas)
            != CAS_MISMATCH
    }
}

/// A queue whose every message calls back the current root, on this thread.
pub(super) fn new_queue() -> u32 {
    let (name, mut queue) = (format!("onceward-{:x}", random()), 0);
    unsafe { proxy_register_shared_queue(name.as_ptr(), name.len(), &raw mut queue) };
    queue
}

pub(super) fn enqueue(queue: u32, message: &[u8]) {
    unsafe { proxy_enqueue_shared_queue(queue, message.as_ptr(), message.len()) };
}

pub(super) fn dequeue(queue: u32) -> Option<Vec<u8>> {
    returned(|data, size| unsafe { proxy_dequeue_shared_queue(queue, data, size) })
}

pub(super) fn reply(
    status: u16,
    details: &str,
    headers: &[u8],
    body: &[u8],
    grpc_status: Option<u32>,
) {
    let grpc_status = grpc_status.map_or(-1, u32::cast_signed);
    let (text, wire) = (details.as_ptr(), headers.as_ptr());
    unsafe {
        proxy_send_local_response(
            status.into(),
            text,
            details.len(),
            body.as_ptr(),
            body.len(),
            wire,
            headers.len(),
            grpc_status,
        )
    };
}

pub(super) fn resume(stream: StreamType) {
    proxy_continue_stream(stream);
}

pub(super) fn close(stream: StreamType) {
    proxy_close_stream(stream);
}

/// Aims the hostcalls of the rest of this callback at another context. False if that is gone.
pub(super) fn enter(context: u32) -> bool {
    proxy_set_effective_context(context) == OK
}

pub(super) fn set_tick(period: u32) {
    proxy_set_tick_period_milliseconds(period);
}

pub(super) fn define_metric(kind: MetricType, name: &str) -> u32 {
    let mut id = 0;
    unsafe { proxy_define_metric(kind, name.as_ptr(), name.len(), &raw mut id) };
    id
}

pub(super) fn increment_metric(id: u32, by: i64) {
    proxy_increment_metric(id, by);
}

pub(super) fn record_metric(id: u32, value: u64) {
    proxy_record_metric(id, value);
}

pub(super) fn random() -> u64 {
    let mut bytes = [0; 8];
    unsafe { random_get(bytes.as_mut_ptr(), bytes.len()) };
    u64::from_le_bytes(bytes)
}

/// Unlike the SDK's clock, this one never steps.
pub(super) fn monotonic_millis() -> u64 {
    millis(MONOTONIC_CLOCK)
}

pub(super) fn unix_millis() -> u64 {
    millis(WALL_CLOCK)
}

fn millis(clock: u32) -> u64 {
    let mut nanos = 0;
    unsafe { clock_time_get(clock, 0, &raw mut nanos) };
    nanos / 1_000_000
}

/// Each variable as `NAME=value`, with a NUL after it.
pub(super) fn environment() -> Vec<u8> {
    let (mut count, mut size) = (0, 0);
    unsafe { environ_sizes_get(&raw mut count, &raw mut size) };
    let (mut starts, mut buffer) = (vec![null_mut(); count], vec![0; size]);
    unsafe { environ_get(starts.as_mut_ptr(), buffer.as_mut_ptr()) };
    buffer
}
