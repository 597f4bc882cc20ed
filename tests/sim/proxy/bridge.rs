//! The calls that a root makes to Redis.

use onceward::Millis;
use onceward::driver::proxy_wasm::Message;
use onceward::store::redis::resp;

use super::callout::made_up;
use super::host::Root;
use super::world::World;

/// The default of `store.redis.timeout`, and the `op_timeout` that is rendered for it.
const TIMEOUT: Millis = 100;
const OP_TIMEOUT: Millis = TIMEOUT + 1000;
/// The turns of the event loop that a call takes to cross the bridge, each way.
const TURNS: u64 = 4;

/// What can go wrong with a call to Redis. The first three end in its timeout.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    LostCall,
    LostReply,
    /// Redis carries it out this long after the timeout.
    Late(Millis),
    /// It takes this long to get there, which is within the timeout.
    Slow(Millis),
    ScriptsForgotten,
    /// Redis carries it out at once, and the reply takes this long.
    SlowReply(Millis),
    /// Redis is prompt, but each turn of the worker's event loop takes this long.
    Busy(Millis),
}

impl Root {
    pub fn call_redis(&self, token: u32, commands: &[u8], timeout: Millis) {
        let world = self.world();
        world.redis_calls.set(world.redis_calls.get() + 1);
        let way = world.setup.latency + 1;
        let [there, back, late, turn, pick] =
            [way, way, 300, 40, 6].map(|limit| world.rng.borrow_mut().u64(..limit));
        let all = [
            Mishap::LostCall,
            Mishap::LostReply,
            Mishap::Late(late),
            Mishap::ScriptsForgotten,
            Mishap::SlowReply(late),
            Mishap::Busy(turn),
        ];
        let by_chance = world.chance(world.setup.mishaps).then_some(all[pick as usize]);
        let mishap = world.mishaps.borrow_mut().pop_front().unwrap_or(by_chance);
        let mishap = if world.is_redis_away.get() { Some(Mishap::LostCall) } else { mishap };
        let (there, back) = match mishap {
            Some(Mishap::LostCall) => (None, None),
            Some(Mishap::LostReply) => (Some(there), None),
            Some(Mishap::Late(late)) => (Some(TIMEOUT + late), Some(back)),
            Some(Mishap::Slow(there)) => (Some(there), Some(back)),
            Some(Mishap::SlowReply(back)) => (Some(there), Some(back)),
            Some(Mishap::Busy(turn)) => {
                keep_busy(&world, self.thread, turn, 2 * TURNS);
                (Some(TURNS * turn), Some(TURNS * turn))
            }
            None | Some(Mishap::ScriptsForgotten) => (Some(there), Some(back)),
        };

        // Envoy's timers run whether the worker is busy or not.
        let (limit, failure) = if timeout < OP_TIMEOUT {
            (timeout, made_up("504", "upstream request timeout"))
        } else {
            let count = resp::read_all(commands).unwrap().len();
            (OP_TIMEOUT, made_up("200", &"-upstream failure\r\n".repeat(count)))
        };
        let back = back.filter(|back| there.is_some_and(|there| there + back < limit));
        if back.is_none() {
            self.after(limit, move |_, worker| worker.on_answer(token, Some(failure)));
        }
        let Some(there) = there else { return };
        let (root, commands) = (self.share(), commands.to_vec());
        world.after(there, self.thread, move |world| {
            let redis = world.setup.redis.as_ref().unwrap();
            if mishap == Some(Mishap::ScriptsForgotten) {
                redis.forget_scripts();
            }
            let body = redis.evaluate(&commands, world.wall_clock());
            let answer = Message { body, ..made_up("200", "") };
            if let Some(back) = back {
                root.after(back, move |_, worker| worker.on_answer(token, Some(answer)));
            }
        });
    }
}

/// Between two turns, the thread does all that has come due.
fn keep_busy(world: &World, thread: usize, turn: Millis, turns: u64) {
    if turns > 0 {
        world.after(0, thread, move |world| {
            world.stall(thread, turn);
            keep_busy(world, thread, turn, turns - 1);
        });
    }
}
