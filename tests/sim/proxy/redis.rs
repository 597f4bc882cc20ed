//! A real Redis server that runs the filter's scripts in virtual time.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use onceward::Millis;
use onceward::store::redis::resp::{self, Unreadable, Value};

/// Goes before each script. It takes the time from a last argument, and expires keys by that time.
const PRELUDE: &str = "
local server, clock = redis, tonumber(table.remove(ARGV))
for _, key in ipairs(server.call('ZRANGEBYSCORE', 'expiries', 0, clock)) do
  server.call('DEL', key)
  server.call('ZREM', 'expiries', key)
end
local function expire(key, life) return server.call('ZADD', 'expiries', clock + life, key) end
local redis = { error_reply = server.error_reply }
function redis.call(command, key, ...)
  if command == 'TIME' then return { math.floor(clock / 1000), clock % 1000 * 1000 } end
  if command == 'PEXPIRE' then return expire(key, ...) end
  if command ~= 'SET' then return server.call(command, key, ...) end
  local value, option, life = ...
  assert(option == 'PX')
  expire(key, life)
  return server.call('SET', key, value)
end
";

pub struct Redis {
    _server: Server,
    connection: TcpStream,
    /// The SHA-1 of each script with the prelude, by that of the script alone.
    loaded: RefCell<BTreeMap<Vec<u8>, Vec<u8>>>,
    pub evaluations: Cell<usize>,
}

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Redis {
    pub fn start() -> Rc<Self> {
        // One at a time, or two servers could be given the same free port.
        static STARTING: Mutex<()> = Mutex::new(());
        let _turn = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
        let child = Command::new("redis-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .current_dir(env!("CARGO_TARGET_TMPDIR"))
            .stdout(Stdio::null())
            .spawn();
        let mut server = Server(child.expect("redis-server is missing; `make test` installs it"));
        let connection = (0..3000).find_map(|_| {
            std::thread::sleep(Duration::from_millis(10));
            assert_eq!(server.0.try_wait().unwrap(), None, "redis-server has ended");
            TcpStream::connect(address).ok()
        });
        let connection = connection.expect("redis-server does not listen");
        connection.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let (loaded, evaluations) = Default::default();
        let redis = Self { _server: server, connection, loaded, evaluations };
        // Another process could have taken the port, and its data is not ours to empty.
        let info = String::from_utf8(redis.send(&[b"INFO", b"server"])).unwrap();
        assert!(info.contains(&format!("process_id:{}\r", redis._server.0.id())));
        Rc::new(redis)
    }

    pub fn empty(&self) {
        assert_eq!(self.send(&[b"FLUSHALL"]), b"+OK\r\n");
        self.forget_scripts();
    }

    pub fn forget_scripts(&self) {
        self.loaded.take();
    }

    /// The filter's keys and their values, in order.
    pub fn contents(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let ask = |words: &[&[u8]]| resp::read_all(&self.send(words)).unwrap().remove(0);
        let Value::List(keys) = ask(&[b"KEYS", b"onceward:*"]) else { panic!("KEYS has failed") };
        let pair = |key| (bytes(key).to_vec(), bytes(&ask(&[b"GET", bytes(key)])).to_vec());
        let mut contents: Vec<_> = keys.iter().map(pair).collect();
        contents.sort();
        contents
    }

    pub fn put(&self, key: &[u8], value: &[u8]) {
        assert_eq!(self.send(&[b"SET", key, value]), b"+OK\r\n");
    }

    /// Takes EVAL and EVALSHA commands, and returns their replies.
    pub fn evaluate(&self, commands: &[u8], now: Millis) -> Vec<u8> {
        let commands = resp::read_all(commands).unwrap();
        commands.iter().flat_map(|command| self.evaluate_one(command, now)).collect()
    }

    fn evaluate_one(&self, command: &Value, now: Millis) -> Vec<u8> {
        let Value::List(words) = command else { panic!("{command:?} is no command") };
        self.evaluations.set(self.evaluations.get() + 1);
        let mut words: Vec<_> = words.iter().map(bytes).collect();
        let mut name = words[1].to_vec();
        if words[0] == b"EVAL" {
            let reply = self.send(&[b"SCRIPT", b"LOAD", &[PRELUDE.as_bytes(), words[1]].concat()]);
            let sha = bytes(&resp::read_all(&reply).unwrap()[0]).to_vec();
            name = sha1_smol::Sha1::from(words[1]).digest().to_string().into();
            self.loaded.borrow_mut().insert(name.clone(), sha);
        }
        let (loaded, now) = (self.loaded.borrow(), now.to_string());
        let Some(sha) = loaded.get(&name) else { return b"-NOSCRIPT No such script\r\n".into() };
        (words[0], words[1]) = (b"EVALSHA", sha);
        words.push(now.as_bytes());
        let reply = self.send(&words);
        assert_ne!(reply[0], b'-', "{}", String::from_utf8_lossy(&reply));
        reply
    }

    fn send(&self, words: &[&[u8]]) -> Vec<u8> {
        let mut command = Vec::new();
        resp::write_header(&mut command, b'*', words.len());
        words.iter().for_each(|word| resp::write_bytes(&mut command, word));
        (&self.connection).write_all(&command).unwrap();
        let (mut reply, mut buffer) = (Vec::new(), [0; 1 << 14]);
        while resp::read::<&[u8]>(&mut &reply[..]) == Err(Unreadable::Incomplete) {
            let size = (&self.connection).read(&mut buffer).unwrap();
            assert!(size > 0, "redis-server has closed the connection");
            reply.extend_from_slice(&buffer[..size]);
        }
        reply
    }
}

fn bytes(value: &Value) -> &[u8] {
    let Value::Bytes(bytes) = value else { panic!("{value:?} is no string") };
    bytes
}
