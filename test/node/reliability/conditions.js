export const condition = (object, type) => object?.status.conditions?.find((each) => each.type === type);

/** The Node's word on its backend. */
export const outage = (node) => condition(node, 'podferry/BackendUnavailable');

/** Why the pod's state is unknown, if it is. */
export function doubt(pod) {
  const known = condition(pod, 'podferry/StatusKnown');
  return known?.status === 'False' ? known : undefined;
}
