import { z } from 'zod';
import { optionSchemas } from '../../common/option-schemas.js';
import { loggerOption } from '../../common/options.js';
import { isQuantity } from '../../pod-spec/quantity.js';
import { clientOption } from '../kube/client.js';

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
  /**
   * Set when the Node is created. Default: `virtual-kubelet.io/provider=podferry:NoSchedule`, so that nothing lands by
   * accident.
   */
  taints?: Taint[];
  /**
   * Quantities by resource name. Each wins over the provider's figure, which wins over 1000 CPUs, 4Ti of memory and
   * 10000 pods.
   */
  capacity?: Record<string, string>;
  /** Where the API server reaches this process. Default: `POD_IP`, else this host's address towards the API server. */
  address?: string;
  /** Create the Node again when someone deletes it. Default true. */
  reregister?: boolean;
}

const SUBDOMAIN = /^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;

const quantity = z
  .union([z.string(), z.number()])
  .transform(String)
  .refine(isQuantity, 'expected a quantity such as 2, 500m or 20Gi');

const taint = z.strictObject({
  key: optionSchemas.labelKey,
  value: optionSchemas.labelValue.optional(),
  effect: z.enum(['NoSchedule', 'PreferNoSchedule', 'NoExecute']),
});

export const leaseSeconds = z.number().int().min(1).default(40);

/** What each controller is given. */
export const controllerShape = { client: clientOption, logger: loggerOption.optional() };

export const nodeSettingsShape = {
  name: z.string().max(253).regex(SUBDOMAIN, 'expected lower-case letters, digits, "-" and "."'),
  labels: optionSchemas.labels.default({}),
  taints: z.array(taint).default([{ key: 'virtual-kubelet.io/provider', value: 'podferry', effect: 'NoSchedule' }]),
  capacity: z.record(optionSchemas.labelKey, quantity).check(optionSchemas.resourceSizes).default({}),
  address: optionSchemas.host.optional(),
  reregister: z.boolean().default(true),
};
