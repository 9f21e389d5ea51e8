// `npm run refresh`: rewrites the checked-in files that are derived from the code and the chart.
import { writeFileSync } from 'node:fs';
import { jsonSchemaText, SCHEMA_FILE } from '../cli/json-schema.js';
import { plainManifests } from '../deploy/chart.js';
import { VALUES_SCHEMA_FILE, valuesSchemaText } from '../deploy/values-schema.js';
import { apiReport, REPORT_FILE } from './api-report.js';
import { inRepo } from './paths.js';

function write(file, text) {
  writeFileSync(inRepo(file), text);
  console.log(`wrote ${file}`);
}

write(SCHEMA_FILE, await jsonSchemaText());
write(VALUES_SCHEMA_FILE, await valuesSchemaText());
for (const [file, text] of Object.entries(await plainManifests())) write(file, text);
write(REPORT_FILE, apiReport());
