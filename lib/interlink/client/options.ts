import { z } from 'zod';
import { isQuantity } from '../../pod-spec/quantity.js';
import { connectionChecks, connectionShape } from '../../link/client/options.js';

const quantity = z.coerce.string().refine(isQuantity, 'expected a quantity such as 2, 500m or 20Gi');

export const interlinkOptionsSchema = z
  .strictObject({
    ...connectionShape,
    /** What answers at `url`. */
    peer: z.enum(['api-server', 'plugin']).default('api-server'),
    /** What the plugin honours, since it cannot be asked. */
    features: z
      .array(
        z.enum([
          'files',
          'emptyDir',
          'hostPath',
          'claim',
          'initContainers',
          'sidecars',
          'probes',
          'hooks',
          'hostname',
          'securityContext',
        ]),
      )
      .default(['files', 'emptyDir', 'hostPath', 'initContainers']),
    /** For the resources that the ping does not report. */
    capacity: z.record(z.string(), quantity).default({}),
    pollSeconds: z.number().positive().default(2),
    /** How old a status can be. The Slurm plugin repeats its last reply for 10 s. */
    statusCacheSeconds: z.number().min(0).default(11),
    /** The Slurm plugin has no locks, so it must get one create or delete at a time. */
    concurrency: z.number().int().min(1).max(256).default(1),
    /** Passed to the API server, which has the job's script built there. */
    jobScriptUrl: z.string().min(1).optional(),
    /**
     * At start, delete each job that the API server knows and this node does not. Only for an API server that no other
     * node uses.
     */
    deleteUnknownJobs: z.boolean().default(false),
  })
  .check(...connectionChecks)
  .refine(
    ({ peer, jobScriptUrl, deleteUnknownJobs }) => peer === 'api-server' || (!jobScriptUrl && !deleteUnknownJobs),
    'jobScriptUrl and deleteUnknownJobs need an API server as the peer',
  );

export type InterlinkOptions = z.input<typeof interlinkOptionsSchema>;
export type InterlinkSettings = z.output<typeof interlinkOptionsSchema>;
