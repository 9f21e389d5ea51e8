import { setTimeout as sleep } from 'node:timers/promises';

const QUIET_MS = 400;
const SETTLE_LIMIT_MS = 120_000;
/** Their traffic goes by the clock, not by the pod. */
const HEARTBEATS = ['leases', 'nodes', 'endpoints', 'endpointslices'];

/**
 * The API server's own counts of the requests it has answered: about events, about pods' status, and all but events.
 */
async function countRequests(api) {
  const counts = { events: 0, statusWrites: 0, requests: 0 };
  for (const [, labels, value] of (await api.text('GET', '/metrics')).matchAll(
    /^apiserver_request_total\{(.*)\} (.+)$/gm,
  )) {
    const [resource, subresource, verb] = ['resource', 'subresource', 'verb'].map(
      (name) => new RegExp(`\\b${name}="(.*?)"`).exec(labels)[1],
    );
    if (resource === '' || verb === 'WATCH' || HEARTBEATS.includes(resource)) continue;
    counts[resource === 'events' ? 'events' : 'requests'] += Number(value);
    if (resource === 'pods' && subresource === 'status') counts.statusWrites += Number(value);
  }
  return counts;
}

/** Waits until left-over work, such as deferred events, is done, and gives the counts. */
export async function settle(api) {
  const deadline = Date.now() + SETTLE_LIMIT_MS;
  for (let before = await countRequests(api); ;) {
    await sleep(QUIET_MS);
    const after = await countRequests(api);
    if (after.events === before.events && after.requests === before.requests) return after;
    if (Date.now() > deadline)
      throw new Error(
        `the API server was still busy after ${SETTLE_LIMIT_MS / 1000} s: the bench needs a cluster of its own`,
      );
    before = after;
  }
}
