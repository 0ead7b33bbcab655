mod churn;
mod classic;
mod clients;
mod consumer;
mod fixture;
mod offsets;
mod pending;
