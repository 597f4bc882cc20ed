// Usage: node octokit.cjs BASE_URL TOKEN
// Reads one path until the throttling plugin has had to wait, and prints what happened as JSON.

async function main(baseUrl, auth) {
  // Both are ES modules, and only require.resolve looks in NODE_PATH.
  const { Octokit } = await import(require.resolve("@octokit/core"));
  const { throttling } = await import(require.resolve("@octokit/plugin-throttling"));

  const waits = [];
  const retryOnce = (kind) => (seconds, _options, _octokit, retries) => {
    waits.push({ kind, seconds });
    return retries === 0;
  };
  const throttle = { onRateLimit: retryOnce("primary"), onSecondaryRateLimit: retryOnce("secondary") };
  const octokit = new (Octokit.plugin(throttling))({ baseUrl, auth, throttle });

  let calls = 0;
  for (; calls < 20 && waits.length === 0; calls++) await octokit.request("GET /users/ann");
  console.log(JSON.stringify({ calls, waits }));
}

main(...process.argv.slice(2));
