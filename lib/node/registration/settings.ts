import { z } from 'zod';
import { isQuantity } from '../../pod-spec/quantity.js';

/** Keeps away the pods that do not tolerate it. */
export interface Taint {
  key: string;
  value?: string;
  effect: 'NoSchedule' | 'PreferNoSchedule' | 'NoExecute';
}

/** What the Node object says of itself. */
export interface NodeSettings {
  /** The Node's name. */
  name: string;
  /** Added to the well-known labels and `type=virtual-kubelet`. */
  labels?: Record<string, string>;
  /** Set when the Node is created. Default: `virtual-kubelet.io/provider=podferry:NoSchedule`, so that nothing lands by accident. */
  taints?: Taint[];
  /** Quantities by resource name. Each wins over the provider's figure, which wins over 1000 CPUs, 4Ti of memory and 10000 pods. */
  capacity?: Record<string, string>;
  /** Where the API server reaches this process. Default: `POD_IP`, else the address that this host uses towards the API server. */
  address?: string;
  /** Create the Node again when someone deletes it. Default true. */
  reregister?: boolean;
}

const SUBDOMAIN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const quantity = z
  .union([z.string(), z.number()])
  .transform(String)
  .refine(isQuantity, 'expected a quantity such as 2, 500m or 20Gi');

export const nodeSettingsShape = {
  name: z.string().max(253).regex(SUBDOMAIN, 'expected lower-case letters, digits, "-" and "."'),
  labels: z.record(z.string(), z.string()).default({}),
  taints: z
    .array(
      z.strictObject({
        key: z.string().min(1),
        value: z.string().optional(),
        effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']),
      }),
    )
    .default([{ key: 'virtual-kubelet.io/provider', value: 'podferry', effect: 'NoSchedule' }]),
  capacity: z.record(z.string(), quantity).default({}),
  address: z.string().min(1).optional(),
  reregister: z.boolean().default(true),
};
