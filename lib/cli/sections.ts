import { serveOptionsSchema } from '../executor.js';
import { nodeOptionsSchema } from '../node/virtual-node-options.js';

/** For reading a file that may be the node's, the executor's or both. */
export const bothSections = { node: nodeOptionsSchema.optional(), executor: serveOptionsSchema.optional() };
