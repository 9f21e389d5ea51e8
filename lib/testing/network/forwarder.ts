// A program of its own, for the inside of the cluster's namespace. Its argument is the JSON of both ends.
import { forward } from './forward.js';

await forward(...(JSON.parse(process.argv[2] ?? '') as Parameters<typeof forward>));
