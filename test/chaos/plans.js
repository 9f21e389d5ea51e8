import { mount, sh } from '../support/pods.js';
import { randomStream } from './random.js';

export const LEDGER = 'ledger';
export const FINISHERS = 'finishers';
export const POOLS = { warm: { cpu: 16, memory: '16Gi', time: '60', maxJobs: 2, idleSeconds: 5 } };
const TOKEN = '/var/run/secrets/kubernetes.io/serviceaccount/token';
/** Every run's first act. One short append is atomic. */
const SIGN_IN = `echo "$POD_UID $(cat ${TOKEN} | wc -c) $SLURM_JOB_ID" >> /host/${LEDGER}`;
/** The last act of a run that nothing cut short. */
const SIGN_OFF = `echo "$POD_UID" >> /host/${FINISHERS}`;
/** A pod that is to be deleted never ends by itself, so a job that is left behind stays to be counted. */
const LINGER = 'trap "exit 0" TERM; sleep 86400 & wait';

function container(script, name = 'main') {
  const env = [{ name: 'POD_UID', valueFrom: { fieldRef: { fieldPath: 'metadata.uid' } } }];
  return sh(script, { name, env, volumeMounts: [mount('host', '/host')] });
}

const running = (script, rest) => ({ containers: [container(`${SIGN_IN}; ${script}`)], ...rest });

/**
 * What becomes of one pod. It ends by itself with `exitCode`, or has a `deletion`: so many milliseconds
 * after it was created, or after it was seen running. With `passesName`, the next pod takes its name at once.
 */
function fateOf(seed, index) {
  const random = randomStream(seed, `pod ${index}`);
  const passesName = random.chance(0.5);
  const isLong = index % 10 === 0;
  if (isLong || random.chance(0.55)) {
    const exitCode = random.chance(0.5) ? 0 : Math.floor(random.between(1, 100));
    const seconds = isLong ? Math.round(random.between(60, 120)) : random.pick([0, 0, 0.5, 2, 5]);
    const spec = running(`sleep ${seconds}; ${SIGN_OFF}; exit ${exitCode}`);
    return { fate: isLong ? 'runs for long' : 'ends by itself', exitCode, seconds, passesName, spec };
  }
  const [forced, early] = [random.chance(0.5), random.chance(0.5)];
  // From 1 ms to 2 s, evenly by order of magnitude, so that each stage from the token to the queue gets its share.
  const deletion = { forced, early, afterMs: 2000 ** random.between(0, 1) };
  return {
    fate: `${forced ? 'force-deleted' : 'deleted'} ${early ? 'while being prepared' : 'while running'}`,
    deletion,
    passesName,
    spec: running(LINGER),
  };
}

export function planFor({ seed, pooled }, index) {
  const isPooled = randomStream(seed, `pool ${index}`).chance(pooled / 100);
  return { ...fateOf(seed, index), annotations: isPooled ? { 'slurm-job.vk.io/pool': 'warm' } : undefined };
}

/** Pods that really do what each counter looks for. Each is expected to exit with 0 after one run with a token. */
export const PLANTED = Object.entries({
  'has no token': running(SIGN_OFF, { automountServiceAccountToken: false }),
  'runs twice': running(SIGN_OFF, { initContainers: [container(SIGN_IN, 'first')] }),
  'waits for a Secret for ever': {
    containers: [{ ...container('true'), envFrom: [{ secretRef: { name: 'absent' } }] }],
  },
  'exits with another code': running(`${SIGN_OFF}; exit 3`),
  'is cut short': running('exit 0'),
  'is refused': { containers: [{ ...container('true'), securityContext: { privileged: true } }] },
  'skips its work': { containers: [container('true')] },
}).map(([fate, spec]) => ({ fate, exitCode: 0, spec }));
