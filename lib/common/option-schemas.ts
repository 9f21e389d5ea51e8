import { isIP } from 'node:net';
import { z } from 'zod';

const SIZE = /^\d+(\.\d+)?([KMGTPE]i|[kMGTPE]|e\d+)?$/;
const MISSPELT_SIZE = /^(\d+(?:\.\d+)?) *([kmgtp])i?b?$/i;
const SIZE_RESOURCES = /^(memory|ephemeral-storage|hugepages-.*)$/;
/** No machine and no job has less memory, while a site's largest node has fewer megabytes. */
const LEAST_MEMORY_BYTES = 16 * 1024 * 1024;
const LEAST_FILE_BYTES = 1024;

const HOST_NAME = /^\w([\w.-]*\w)?\.?$/;
const LABEL_NAME = /^[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?$/;
const LABEL_PREFIX = /^(?=.{1,253}$)[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$/;
const LABEL_RULE = 'at most 63 letters, digits, "-", "_" and ".", with a letter or digit at each end';

/** A zod refinement from a function that says what is wrong with a text, if anything is. */
const refusing =
  (problemOf: (text: string) => string | undefined) =>
  (text: string, ctx: z.RefinementCtx): void => {
    const message = problemOf(text);
    if (message !== undefined) ctx.addIssue({ code: 'custom', message });
  };

function sizeProblem(text: string, leastBytes: number): string | undefined {
  const amount = Number(text);
  if (amount > 0 && amount < leastBytes) return `a bare number counts bytes; did you mean ${amount}Mi or ${amount}Gi?`;
  if (SIZE.test(text)) return undefined;
  const [, digits, unit] = MISSPELT_SIZE.exec(text) ?? [];
  return `expected a quantity such as 512Mi or 20Gi${unit ? `; did you mean ${digits}${unit.toUpperCase()}i?` : ''}`;
}

function pathProblem(path: string): string | undefined {
  if (/[\r\n]/.test(path)) return "expected a path on one line, not a file's content";
  const variable = /\$[{(]?[A-Za-z_]\w*[})]?/.exec(path)?.[0];
  if (variable) return `${variable} is not expanded here; write the path in full`;
  return /(^|\/)~(\/|$)/.test(path) ? '~ is not expanded here; write the path in full' : undefined;
}

function hostProblem(host: string): string | undefined {
  if (isIP(host) !== 0 || HOST_NAME.test(host)) return undefined;
  const port = /^(?:[\w.-]+|\[[\da-f:.]+\]):(\d+)$/i.exec(host)?.[1];
  if (port) return `expected a host without a port; did you mean to set the port to ${port}?`;
  return 'expected a host name or an IP address, without a scheme, a port or brackets';
}

/** Whether a text can be the key of a label, an annotation or a taint. */
export function isLabelKey(key: string): boolean {
  const slash = key.indexOf('/');
  return LABEL_NAME.test(key.slice(slash + 1)) && (slash < 0 || LABEL_PREFIX.test(key.slice(0, slash)));
}

function labelValueProblem(value: string): string | undefined {
  if (value === '' || LABEL_NAME.test(value)) return undefined;
  const meant = value.trim().replace(/[^\w.-]+/g, '-');
  return `expected ${LABEL_RULE}${LABEL_NAME.test(meant) ? `; did you mean ${meant}?` : ''}`;
}

const size = (leastBytes: number): z.ZodType<string, string | number> =>
  z
    .union([z.string(), z.number()])
    .transform(String)
    .superRefine(refusing((text) => sizeProblem(text, leastBytes)));

const labelKey = z.string().refine(isLabelKey, `expected a key of ${LABEL_RULE}, after an optional domain and "/"`);
const labelValue = z.string().superRefine(refusing(labelValueProblem));

/** Parts for a zod schema of options. Each refuses a value that is surely a slip, and gives the likely meaning. */
export const optionSchemas = {
  /** An amount of memory, as a Kubernetes quantity. It refuses `4096`, `512m` and `4GB`. */
  memory: size(LEAST_MEMORY_BYTES),
  /** The size of a file or a folder, as a Kubernetes quantity. It refuses `200`, `512m` and `4GB`. */
  fileSize: size(LEAST_FILE_BYTES),
  /** A path that no shell will see. It refuses `$SCRATCH/pods` and `~/pods`. */
  path: z.string().min(1).superRefine(refusing(pathProblem)),
  /** A host name or an IP address. It refuses `host:port` and a URL. */
  host: z.string().superRefine(refusing(hostProblem)),
  /** The key of a label or a taint. */
  labelKey,
  /** The value of a label or a taint. */
  labelValue,
  /** Kubernetes labels. */
  labels: z.record(labelKey, labelValue),
  /** For `.check()` on a record of quantities by resource name: holds those that count bytes to `memory`'s rule. */
  resourceSizes: z.superRefine((amounts: Record<string, string>, ctx) => {
    for (const [name, amount] of Object.entries(amounts)) {
      const message = SIZE_RESOURCES.test(name) && sizeProblem(amount, LEAST_MEMORY_BYTES);
      if (message) ctx.addIssue({ code: 'custom', message, path: [name] });
    }
  }),
};
