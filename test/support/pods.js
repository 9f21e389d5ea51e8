export const IMAGE = 'localhost/busybox:1.36';
export const ENTRYPOINT_IMAGE = 'localhost/entrypoint:1';
/** Shell text that stays up until told to stop. */
export const IDLE = 'trap "exit 0" TERM; while :; do sleep 0.2; done';

/** A container that runs a shell script. */
export const sh = (script, rest = {}) => ({ name: 'main', image: IMAGE, command: ['sh', '-c', script], ...rest });
export const mount = (name, mountPath, rest = {}) => ({ name, mountPath, ...rest });

export const ended = (pod) => ['Succeeded', 'Failed'].includes(pod.status.phase);
export const ready = (pod) => pod.status.conditions?.some(({ type, status }) => type === 'Ready' && status === 'True');
export const main = (pod) => pod.status.containerStatuses?.find(({ name }) => name === 'main');
export const waitingFor = (reason) => (pod) => main(pod)?.state.waiting?.reason === reason;

/** The parts of a pod's status that do not depend on the machine or the clock. */
export function summary({ status }) {
  const containers = [...(status.initContainerStatuses ?? []), ...(status.containerStatuses ?? [])].map((container) => {
    const [state, { reason, exitCode }] = Object.entries(container.state)[0];
    return [container.name, { state, reason, exitCode, ready: container.ready, restarts: container.restartCount }];
  });
  const conditions = (status.conditions ?? [])
    .filter(({ type }) => ['Initialized', 'Ready', 'ContainersReady'].includes(type))
    .map((condition) => [condition.type, [condition.status, condition.reason].filter(Boolean).join(' ')]);
  const seen = {
    phase: status.phase,
    reason: status.reason,
    conditions: Object.fromEntries(conditions),
    containers: Object.fromEntries(containers),
  };
  return JSON.parse(JSON.stringify(seen));
}
