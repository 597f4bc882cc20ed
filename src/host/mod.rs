//! The module as Envoy sees it: the only code that knows proxy-wasm.

mod abi;
mod address;
mod bridge;
mod envoy;
mod filter;
mod latch;
mod relay;
mod root;

proxy_wasm::main! {{
    proxy_wasm::set_log_level(proxy_wasm::types::LogLevel::Info);
    proxy_wasm::set_root_context(|id| Box::new(root::Root::new(id)));
}}

/// It is faster and smaller than the standard allocator, and a request allocates dozens of times.
#[global_allocator]
static ALLOCATOR: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();
